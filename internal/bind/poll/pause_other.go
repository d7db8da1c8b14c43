//go:build !linux

package poll

import "time"

func pause(d time.Duration) { time.Sleep(d) }
