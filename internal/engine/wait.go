package engine

import (
	"context"
	"runtime"
	"time"

	"github.com/goccl/goccl/internal/bind/poll"
	"github.com/goccl/goccl/internal/heap"
)

// PollEvery is the longest pause of a wait that [Call.Poll] allows. Waking more
// often would cost an idle rank a hundredth of a core on some virtual machines.
const PollEvery = 100 * time.Millisecond

const (
	pollAfter  = time.Millisecond      // the shortest time between two Polls
	shortWait  = 16 * time.Millisecond // beyond it, pauses are long enough for the runtime's timers
	pauseShare = 16                    // a pause adds at most this fraction to a wait
)

// Waiter waits for what gives no sign and must be asked, as a GPU must.
// The zero Waiter ends only with its context.
type Waiter struct {
	Call    Call    // if not nil, a wait ends when it must give up
	Awaited Awaited // for the call's Poll
	Spin    bool    // there are cores to spare, so a short wait need not yield
}

// Until asks done until it reports true or fails, ctx ends or the call must give up.
func (w Waiter) Until(ctx context.Context, done func() (bool, error)) error {
	var over bool
	var polled time.Duration
	start := time.Now()
	ask := func() (_ bool, err error) {
		if over, err = done(); over || err != nil {
			return true, err
		}
		waited := time.Since(start)
		if w.Call != nil && waited-polled >= pollAfter {
			polled, err = waited, w.Call.Poll(w.Awaited)
		}
		if !w.Spin && waited < shortWait {
			runtime.Gosched()
		}
		return waited >= shortWait, err
	}
	err := poll.Until(ctx, ask)
	for !over && err == nil {
		time.Sleep(min(time.Since(start)/pauseShare, PollEvery))
		if _, err = ask(); !over && err == nil {
			err = ctx.Err()
		}
	}
	return err
}

// Enter is [heap.Enter] for a call that may have to give up. After an error, no Leave is due.
func (w Waiter) Enter(ctx context.Context) error {
	if heap.TryEnter() {
		return nil
	}
	return w.Until(ctx, func() (bool, error) { return heap.TryEnter(), nil })
}

// Drain waits until a stream or an event has finished, or its GPU has failed
// for good. It reports false if ctx ended first.
func Drain(ctx context.Context, finished func() (bool, error)) bool {
	const lastingAfter = 3
	failures := 0
	return Waiter{}.Until(ctx, func() (bool, error) {
		done, err := finished()
		if err != nil {
			failures++
		}
		return done || failures == lastingAfter, nil
	}) == nil
}
