package nccl

import (
	"context"
	"runtime"
	"time"

	"github.com/goccl/goccl/internal/bind/poll"
	"github.com/goccl/goccl/internal/engine"
)

const (
	spinFor    = 100 * time.Microsecond // for the other side of a hand-over, which is dearer to wake
	shortWait  = 16 * time.Millisecond  // beyond it, pauses are long enough for the runtime's timers
	pollAfter  = time.Millisecond       // the shortest time between two of a call's Polls
	pollEvery  = 40 * time.Millisecond  // and about the longest
	pauseShare = 16                     // a pause adds at most this fraction to a wait
)

// until asks done until it reports true or fails, ctx ends or the call, if there is one, must give up.
func (e *Engine) until(ctx context.Context, call engine.Call, done func() (bool, error)) error {
	var over bool
	var polled time.Duration
	start := time.Now()
	ask := func() (_ bool, err error) {
		if over, err = done(); over || err != nil {
			return true, err
		}
		waited := time.Since(start)
		if call != nil && waited-polled >= pollAfter {
			polled, err = waited, call.Poll(nil)
		}
		if !e.roomy() && waited < shortWait {
			runtime.Gosched()
		}
		return waited >= shortWait, err
	}
	err := poll.Until(ctx, ask)
	for !over && err == nil {
		time.Sleep(min(time.Since(start)/pauseShare, pollEvery))
		if _, err = ask(); !over && err == nil {
			err = ctx.Err()
		}
	}
	return err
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
