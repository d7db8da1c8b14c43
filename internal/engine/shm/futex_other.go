//go:build !linux

package shm

import (
	"runtime"
	"sync/atomic"
	"time"
)

// Only Linux has ranks in separate processes. These would serve them by polling.

func futexWait(_ *atomic.Uint32, _ uint32, d time.Duration) { time.Sleep(min(d, firstNap)) }
func futexWake(*atomic.Uint32)                              {}
func yieldCore()                                            { runtime.Gosched() }
