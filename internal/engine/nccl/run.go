package nccl

import (
	"context"
	"errors"
	"time"

	"github.com/goccl/goccl/cudart"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/fault"
	"github.com/goccl/goccl/internal/heap"
)

// Run puts the ops on the communicator's stream and waits for them, or leaves them on the caller's.
func (e *Engine) Run(call engine.Call, ops []engine.Op) error {
	if e.alive.Err() != nil {
		return errAborted
	}
	if err := e.waiter(call).Enter(e.alive); err != nil {
		return err
	}
	defer heap.Leave()
	process.running.Add(1)
	defer process.running.Add(-1)
	if s := call.EnqueueOn(); s != nil {
		return e.enqueue(call, ops, s)
	}

	err := e.queue(call, ops, e.stream)
	if err == nil {
		err = call.Queued(e.stream)
	}
	if err == nil {
		err = e.await(call, e.stream.Query)
	}
	if err != nil {
		e.giveUp(err)
		e.host.discard()
		engine.Drain(context.Background(), e.stream.Query)
		return err
	}
	e.running.Store(false)
	return nil
}

func (e *Engine) enqueue(call engine.Call, ops []engine.Op, s *cudart.Stream) error {
	capturing, err := s.Capturing()
	if err != nil {
		return err
	}
	if capturing {
		e.captured.Store(true)
	}
	e.enqueued.Store(true)
	if err = e.queue(call, ops, s); err != nil {
		e.giveUp(err)
	}
	if !capturing {
		err = errors.Join(err, e.tail.Record(s))
		heap.Watch(e.tail)
	}
	if err != nil {
		return err
	}
	return call.Queued(s)
}

// queue puts the ops on s. It returns with host memory already read and written,
// so that whatever waits for s may use that too.
func (e *Engine) queue(call engine.Call, ops []engine.Op, s *cudart.Stream) error {
	for _, event := range call.After() {
		if err := s.WaitEvent(event); err != nil {
			return err
		}
	}
	e.host.begin()
	for len(ops) > 0 {
		n := 1
		for ops[0].Kind != engine.Copy && n < len(ops) && ops[n].Grouped {
			n++
		}
		if err := e.step(call, ops[:n], s); err != nil {
			return err
		}
		ops = ops[n:]
	}
	return e.host.finish(call)
}

// step queues one copy or one group.
func (e *Engine) step(call engine.Call, ops []engine.Op, s *cudart.Stream) error {
	op := &ops[0]
	if op.Kind == engine.Copy && (op.Send.OnHost() || op.Recv.OnHost()) {
		if s != e.stream {
			return fault.Argument("a buffer is in host memory, want GPU memory for Enqueue")
		}
		return e.host.copy(call, op.Recv, op.Send)
	}
	if err := e.host.ship(); err != nil {
		return err
	}
	if op.Kind == engine.Copy {
		return copyOn(s, op.Recv, op.Send)
	}
	e.group = group{ops, s}
	return e.onThread(call, e.launch)
}

// await waits until a stream or an event has finished, with sound data.
func (e *Engine) await(call engine.Call, finished func() (bool, error)) error {
	return e.waiter(call).Until(e.alive, func() (bool, error) {
		done, err := finished()
		if err != nil {
			return false, err
		}
		// In this order, since an abort finishes the stream too.
		return done, e.health()
	})
}

const (
	// rescueAfter is how long a blocking communicator's thread may stay in NCCL after a failure.
	rescueAfter = 250 * time.Millisecond
	// settleWithin is how long an abort is given to stop a launch that is under
	// way. It does that first, and may then wait for other work without end.
	settleWithin = time.Second
)

// giveUp aborts the communicator, and returns once NCCL will put nothing more on a stream.
func (e *Engine) giveUp(err error) {
	if e.enqueued.Load() {
		e.report(err)
	}
	e.abort()
	for {
		inside := e.blocking && e.submitted.Load()
		if closedWithin(e.halted, rescueAfter) {
			break
		}
		if inside && e.submitted.Load() {
			go e.end() // NCCL does not promise that this is safe, but nothing else ends a blocking call
		}
	}
	if e.unsettled.Load() {
		closedWithin(e.ended, settleWithin)
	}
}
