package core

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/goccl/goccl/cudart"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/fault"
)

// Work is a started request. The zero Work has finished.
type Work struct {
	done   chan struct{}
	queued chan struct{} // closed once all of it is on a stream, if ever
	err    error

	mu    sync.Mutex
	event *cudart.Event // after all of it, while it is in progress
}

// NilWork stands in for the nil that a failed Start returns.
var NilWork = &Work{err: fault.Argument("comm: the work is nil, want what a successful Start returned")}

var finished = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// Done returns a channel that is closed when the work has ended.
func (w *Work) Done() <-chan struct{} {
	if w.done == nil {
		return finished
	}
	return w.done
}

// Wait returns the work's error once it has ended, or else the context's.
func (w *Work) Wait(ctx context.Context) error { return w.wait(ctx, nil) }

// wait also returns when early is closed.
func (w *Work) wait(ctx context.Context, early <-chan struct{}) (err error) {
	if ctx == nil {
		ctx = context.Background()
	}
	select {
	case <-w.Done():
	case <-early:
	case <-ctx.Done():
		err = ctx.Err()
	}
	select {
	case <-w.Done():
		return w.err
	default:
		return err
	}
}

// WaitStream makes what is put on s from now on wait for the work.
func (w *Work) WaitStream(ctx context.Context, s *cudart.Stream) error {
	if s == nil {
		return fault.Argument("comm: WaitStream: the stream is nil, want one (the default stream is cudart.BorrowStream(device, 0))")
	}
	if err := w.wait(ctx, w.queued); err != nil {
		return err
	}
	w.mu.Lock()
	if w.event != nil {
		defer w.mu.Unlock()
		return s.WaitEvent(w.event)
	}
	w.mu.Unlock()
	return w.Wait(ctx)
}

func cloneEntries(entries []Entry) []Entry {
	clones := make([]Entry, len(entries))
	for i := range entries {
		clones[i] = entries[i].Clone()
	}
	return clones
}

// Start begins the entries, and returns at once.
func (c *Comm) Start(ctx context.Context, entries []Entry) (*Work, error) {
	if c.s == nil || len(entries) == 0 {
		if err := c.Err(); err != nil {
			return nil, err
		}
		return &Work{}, nil
	}
	r, err := c.admit(ctx, cloneEntries(entries), started)
	if err != nil {
		return nil, err
	}
	if err := r.fence(); err != nil {
		return nil, r.finish(err)
	}
	w := &Work{done: make(chan struct{}), queued: make(chan struct{})}
	r.work = w
	go func() {
		err := r.run()
		w.mu.Lock()
		w.event = nil
		w.mu.Unlock()
		w.err = r.finish(err)
		close(w.done)
	}()
	return w, nil
}

// Enqueue puts the entries on the caller's stream. Their marks are compared meanwhile.
func (c *Comm) Enqueue(ctx context.Context, stream *cudart.Stream, entries []Entry) error {
	if c.s == nil || len(entries) == 0 {
		return c.Err()
	}
	r, err := c.WithStream(stream).admit(ctx, cloneEntries(entries), enqueued)
	if err != nil {
		return err
	}
	s := r.s
	s.mu.Lock()
	s.hasEnqueued = true
	s.mu.Unlock()
	if r.ctx.Err() != nil {
		return r.finish(r.Poll(nil))
	}
	if r.mark.Flags&engine.Staged == 0 {
		r.mark.Flags |= engine.Unstaged
	}

	// Peers that block wait for the marks, and launching may wait for those peers.
	marks := r.aside(r.compareEnqueued)
	if err = r.launch(); err == nil {
		err = r.noteEnqueued()
	}
	if err != nil {
		r.blame(err)
		<-marks
		return r.finish(err)
	}
	r.gpuTurn.Done()
	r.mu.Lock()
	r.ctx = context.WithoutCancel(r.ctx)
	r.mu.Unlock()
	go func() { _ = r.finish(<-marks) }() // Err and later calls have it
	return nil
}

func (r *request) compareEnqueued() error {
	var transfers <-chan error
	if len(r.transfers) > 0 && r.s.checking {
		transfers = r.aside(r.compareTransfers)
	}
	var err error
	if r.seq != 0 {
		if err = r.await(&r.turn); err == nil {
			err = r.agree()
		}
	}
	if transfers == nil {
		return err
	}
	if err != nil {
		r.blame(err)
	}
	return cmp.Or(err, <-transfers)
}

// checkEnqueue refuses an Enqueue that this communicator or stream cannot take.
func (r *request) checkEnqueue() error {
	s := r.s
	switch {
	case !s.onGPU():
		return fault.Unsupported("Enqueue: the backend is %s, want nccl; Start works on every backend", s.traits.Backend)
	case r.stream == nil:
		return fault.Argument("Enqueue: the stream is nil, want one (the default stream is cudart.BorrowStream(device, 0))")
	case r.stream.Device() != s.traits.Device:
		return fault.Argument("Enqueue: the stream is on GPU %d, want this rank's GPU %d", r.stream.Device(), s.traits.Device)
	case r.mark.Flags&engine.Staged != 0 && r.hasKind(engine.AllToAllV):
		return fault.Unsupported("Enqueue: an AllToAllV cannot be staged, as it must be in place or beside an in-place ReduceScatter or AllToAll; use Start")
	}
	if err := engine.CheckStream(r.stream); err != nil {
		return fmt.Errorf("Enqueue: %w", err)
	}
	for _, ops := range [...][]engine.Op{r.transfers, r.local} {
		for i := range ops {
			if op := &ops[i]; !s.reachable(op, op.Send) || !s.reachable(op, op.Recv) {
				return fault.Argument("Enqueue: a Send or Recv is of host or unaligned memory, want aligned GPU memory")
			}
		}
	}
	return nil
}

func (r *request) hasKind(kind engine.Kind) bool {
	for i := range r.ops {
		if r.ops[i].Kind == kind {
			return true
		}
	}
	return false
}
