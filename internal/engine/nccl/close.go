package nccl

import (
	"context"
	"errors"
	"time"

	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/heap"
	"github.com/goccl/goccl/nccl"
)

const (
	finalizeWithin = 500 * time.Millisecond // for graph replays, and for what peers have yet to take
	closeWithin    = 3 * time.Second        // for everything, after which the thread goes on alone
)

// Close has the thread free everything, and waits for that unless other work on the GPUs holds it up.
func (e *Engine) Close() error {
	process.announce(e.freed)
	close(e.closing)
	closedWithin(e.halted, closeWithin)
	process.awaitClosing()
	select {
	case <-e.freed:
		return e.closeErr
	default:
		return nil
	}
}

// end takes the communicator from NCCL: in good order if nothing has failed,
// since an abort drops data that has left our kernel and not yet reached a peer.
func (e *Engine) end() {
	e.ending.Do(func() {
		orderly := e.alive.Err() == nil
		if orderly && e.enqueued.Load() {
			ctx, cancel := context.WithTimeout(e.alive, engine.EnqueuedWithin)
			defer cancel()
			orderly = engine.Drain(ctx, e.tail.Query)
		}
		e.mu.Lock()
		e.stopped = true
		e.mu.Unlock()
		close(e.halted)
		if e.comm == nil {
			return
		}
		// A kernel of ours that is stuck would keep the quiet moment from coming.
		if e.captured.Load() || !orderly && (e.running.Load() || e.enqueued.Load()) {
			e.closeErr = e.destroy(orderly)
		} else {
			heap.WhenQuiet(func() { e.closeErr = e.destroy(orderly) })
		}
	})
}

func (e *Engine) destroy(orderly bool) error {
	if orderly {
		ctx, cancel := context.WithTimeout(context.Background(), finalizeWithin)
		defer cancel()
		if e.blocking && e.captured.Load() {
			// Finalize would last as long as the graphs, and the abort free the communicator under it.
			<-ctx.Done()
		} else if e.comm.Finalize(ctx) == nil {
			return e.comm.Close()
		}
	}
	return nccl.Abort(e.comm)
}

// free releases the engine's own resources, once no queued work uses them.
func (e *Engine) free() {
	if e.enqueued.Load() {
		engine.Drain(context.Background(), e.tail.Query)
		heap.Unwatch(e.tail)
	}
	heap.WhenQuiet(func() {
		e.closeErr = errors.Join(e.closeErr, e.memory.close(), e.host.close(), e.tail.Close(), e.stream.Close())
	})
	e.abort()
	close(e.freed)
	process.retire(e.freed)
}
