package symmetric

import (
	"math"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

const futexWait, futexWake = 0, 1

func futex(word *atomic.Uint32, op, value uintptr) {
	nap := unix.NsecToTimespec(napTime.Nanoseconds())
	// However it ends, the caller looks again.
	_, _, _ = unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), op, value, uintptr(unsafe.Pointer(&nap)), 0, 0)
}

func sleepWhile(word *atomic.Uint32, value uint32) { futex(word, futexWait, uintptr(value)) }
func wakeAll(word *atomic.Uint32)                  { futex(word, futexWake, math.MaxInt32) }
func yieldThread()                                 { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }
