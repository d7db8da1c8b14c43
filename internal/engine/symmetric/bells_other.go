//go:build !linux

package symmetric

import (
	"sync/atomic"
	"time"
)

// Only on Linux can ranks be processes. Polling would serve them elsewhere.

func sleepWhile(*atomic.Uint32, uint32, time.Duration) { time.Sleep(time.Millisecond) }
func wakeAll(*atomic.Uint32)                           {}
func yieldThread()                                     {}
