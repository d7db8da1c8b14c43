package symmetric

import (
	"math"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const futexWait, futexWake = 0, 1

func futex(word *atomic.Uint32, op, value uintptr, d time.Duration) {
	nap := unix.NsecToTimespec(d.Nanoseconds())
	// However it ends, the caller looks again.
	_, _, _ = unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), op, value, uintptr(unsafe.Pointer(&nap)), 0, 0)
}

func sleepWhile(word *atomic.Uint32, value uint32, d time.Duration) {
	futex(word, futexWait, uintptr(value), d)
}

func wakeAll(word *atomic.Uint32) { futex(word, futexWake, math.MaxInt32, 0) }
func yieldThread()                { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }
