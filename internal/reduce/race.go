//go:build race && (amd64 || arm64)

package reduce

import (
	"runtime"
	"unsafe"
)

// raceRead tells the race detector of a read that assembly makes.
func raceRead(b []byte) { runtime.RaceReadRange(hidden(b), len(b)) }

// raceWrite tells the race detector of a write that assembly makes.
func raceWrite(b []byte) { runtime.RaceWriteRange(hidden(b), len(b)) }

// hidden returns b's pointer by a way that escape analysis cannot follow. The
// runtime does not keep it, but does not say so.
func hidden(b []byte) unsafe.Pointer {
	p := address(b)
	return *(*unsafe.Pointer)(unsafe.Pointer(&p))
}
