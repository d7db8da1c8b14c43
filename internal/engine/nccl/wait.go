package nccl

import (
	"context"
	"runtime"
	"time"

	"github.com/goccl/goccl/internal/bind/poll"
	"github.com/goccl/goccl/internal/engine"
)

const (
	spinFor   = 100 * time.Microsecond // for the other side of a hand-over, which is dearer to wake
	pollAfter = time.Millisecond       // the shortest time between two of a call's Polls
	pollEvery = 20 * time.Millisecond  // and about the longest
)

// until asks done until it reports true or fails, ctx ends or the call, if there
// is one, must give up. It adds about an eighth to a wait at most.
func (e *Engine) until(ctx context.Context, call engine.Call, done func() (bool, error)) error {
	var start time.Time
	var polled time.Duration
	return poll.Until(ctx, func() (bool, error) {
		if start.IsZero() {
			start = time.Now()
			return done()
		}
		waited := time.Since(start)
		if pause := min(waited/16, pollEvery); pause > time.Millisecond {
			time.Sleep(pause) // Until's own pauses end there, which costs too much in a long wait
		} else if !e.roomy() {
			runtime.Gosched()
		}
		if ok, err := done(); ok || err != nil || call == nil || waited-polled < pollAfter {
			return ok, err
		}
		polled = waited
		return false, call.Poll(nil)
	})
}

// roomy reports whether every running call, and its thread, can spin without keeping others from a core.
func (e *Engine) roomy() bool { return 4*max(int(process.running.Load()), 1) <= e.procs }

// spinUntilFilled spares a short wait for c the cost of sleeping.
func spinUntilFilled[T any](e *Engine, c chan T) {
	if e.roomy() {
		for start := time.Now(); len(c) == 0 && time.Since(start) < spinFor; {
			continue
		}
	}
}

func closedWithin(c <-chan struct{}, d time.Duration) bool {
	select {
	case <-c:
		return true
	case <-time.After(d):
		return false
	}
}
