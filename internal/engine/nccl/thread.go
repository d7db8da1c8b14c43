package nccl

import (
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/nccl"
)

const (
	watchEvery = 50 * time.Millisecond  // how often NCCL is asked about work that nobody waits for
	newsWithin = 500 * time.Millisecond // for the core to name a dead peer that NCCL has noticed first
)

var errAborted = errors.New("the NCCL communicator was aborted")

// serve is the communicator's thread.
//
// Through 2.26 a non-blocking call lives in its thread's storage until a later
// call on the communicator collects it, and 2.18 can abort it only from there.
// So no other NCCL work may come onto that thread. Nor could a thread serve
// two communicators: while it waits for one's peers, or in one's abort for the
// other's kernel, the other must still be able to abort.
func (e *Engine) serve() {
	runtime.LockOSThread() // for good: what NCCL leaves in the thread ends with it
	e.work()
	e.end()
	close(e.ended)
	<-e.closing
	e.free()
}

// work runs jobs until the first failure, or Close.
func (e *Engine) work() {
	watch := time.NewTicker(watchEvery)
	defer watch.Stop()
	for {
		var watching <-chan time.Time
		if e.enqueued.Load() {
			watching = watch.C
		}
		select {
		case job := <-e.jobs:
			if e.alive.Err() != nil {
				return
			}
			err := job()
			if e.results <- err; err != nil {
				<-e.alive.Done() // which the caller brings about
				return
			}
			spinUntilFilled(e, e.jobs)
		case <-watching:
			if err := e.health(); err != nil {
				e.report(fmt.Errorf("enqueued work: %w", err))
			}
		case <-e.alive.Done():
			return
		case <-e.closing:
			return
		}
	}
}

// report breaks the communicator and aborts it, in that order: whoever sees
// enqueued work end must be able to learn from Err that its data is worthless.
func (e *Engine) report(err error) {
	if errors.Is(err, nccl.ErrRemote) || errors.Is(err, nccl.ErrSystem) {
		closedWithin(e.alive.Done(), newsWithin)
	}
	e.fail(err)
	e.abort()
}

// onThread runs job on the thread. After an error it may still be running, and no other may follow.
func (e *Engine) onThread(call engine.Call, job func() error) error {
	e.jobs <- job
	if spinUntilFilled(e, e.results); len(e.results) > 0 {
		return <-e.results
	}
	e.tick.Reset(engine.PollEvery)
	defer e.tick.Stop()
	for {
		select {
		case err := <-e.results:
			return err
		case <-e.alive.Done():
			if len(e.results) > 0 {
				return <-e.results
			}
			return errAborted
		case <-e.tick.C:
			if err := call.Poll(nil); err != nil {
				return err
			}
		}
	}
}

// health returns NCCL's asynchronous state, for a caller that is not racing a launch.
func (e *Engine) health() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.stopped {
		return errAborted
	}
	return e.comm.AsyncError()
}

// Abort has the thread stop NCCL's kernels, wherever they were queued.
func (e *Engine) Abort(error) { e.abort() }
