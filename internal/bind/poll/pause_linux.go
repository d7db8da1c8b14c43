package poll

import (
	"time"

	"golang.org/x/sys/unix"
)

// pause sleeps for less than a millisecond, to which an idle Go runtime would round it up.
func pause(d time.Duration) {
	t := unix.NsecToTimespec(int64(d))
	_ = unix.Nanosleep(&t, nil) // a signal only ends it early
}
