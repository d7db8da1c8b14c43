package symmetric

import (
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/goccl/goccl/cudart"
	"github.com/goccl/goccl/internal/bind/poll"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/heap"
)

// pauseAfter returns how long a wait sleeps between two looks. It adds little to the
// wait, and ends up long enough to idle even where waking a thread is dear.
func pauseAfter(waited time.Duration) time.Duration { return min(waited/16, 150*time.Millisecond) }

// until asks done until it reports true or fails, or the call, if there is one, must give up.
func until(call engine.Call, awaited engine.Awaited, done func() (bool, error)) error {
	start, polled := time.Now(), time.Duration(0)
	return poll.Until(context.Background(), func() (bool, error) {
		if ok, err := done(); ok || err != nil {
			return ok, err
		}
		waited := time.Since(start)
		if call != nil && waited-polled > time.Millisecond {
			if err := call.Poll(awaited); err != nil {
				return false, err
			}
			polled = waited
		}
		// Until pauses for a millisecond at most, which costs too much in a long wait.
		if pause := pauseAfter(waited); pause > time.Millisecond {
			time.Sleep(pause)
		} else {
			runtime.Gosched()
		}
		return false, nil
	})
}

// drain waits until a stream has passed its work, or its GPU has failed for good.
func drain(s *cudart.Stream) {
	for range 3 {
		if until(nil, nil, s.Query) == nil {
			return
		}
	}
}

// only is a wait for one rank, or if that is negative for none.
type only int

const nobody only = -1

func (o only) Awaits(rank int) bool { return rank == int(o) }

// meeting is a rendezvous on GPUs.
type meeting struct {
	engine.Setup
	abandoned chan struct{} // if a step was left behind, it is closed when that returns
}

// step is a collective that runs fn, which may block in the driver, and returns
// every rank's error. If the call must give up meanwhile, fn is left to finish.
func (m *meeting) step(fn func() error) error {
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		err = fn()
	}()
	ticker := time.NewTicker(20 * time.Millisecond)
	defer ticker.Stop()
	for {
		select {
		case <-done:
			return m.Agree(err)
		case <-ticker.C:
		}
		if broken := m.Poll(nil); broken != nil {
			select {
			case <-done:
			case <-time.After(200 * time.Millisecond):
				m.abandoned = done
			}
			return broken
		}
	}
}

// undo frees what the steps have made, once none of them is running.
func (m *meeting) undo(free func()) {
	if done := m.abandoned; done != nil {
		go func() {
			<-done
			heap.Later(free)
		}()
		return
	}
	heap.Later(free)
}

// pool keeps what is dear to make for its next use.
type pool[T any] struct {
	mu   sync.Mutex
	idle []*T
}

func (p *pool[T]) get() (v *T) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		v, p.idle = p.idle[last], p.idle[:last]
	}
	return v
}

func (p *pool[T]) put(v *T) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, v)
}
