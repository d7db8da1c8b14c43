package symmetric

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/goccl/goccl/cudart"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/fault"
	"github.com/goccl/goccl/internal/heap"
	"github.com/goccl/goccl/internal/kernel"
)

// plan returns the region that an op reads, and fills in its kernel call. With no kernel for it, it returns nil.
func (r *Runner) plan(op *engine.Op, call *kernel.Call) *gpuRegion {
	input, smaller := op.Send, op.Send
	switch op.Kind {
	case engine.AllReduce:
		call.Kind = kernel.AllReduce
	case engine.ReduceScatter:
		call.Kind, smaller = kernel.ReduceScatter, op.Recv
	case engine.AllGather:
		if call.Kind, call.OwnBlock = kernel.AllGather, op.Send.Overlaps(op.Recv); call.OwnBlock {
			input = op.Recv
		}
	default:
		return nil
	}
	segment := input.Segment()
	if segment == nil || op.InPlace {
		return nil
	}
	r.mu.Lock()
	g := r.regions[segment.ID]
	r.mu.Unlock()
	if g == nil || g.fleet.team == nil {
		return nil
	}
	call.Type, call.Op, call.Count = op.Type, op.Reduce, smaller.Size()/op.Type.Size()
	call.Region, call.Recv = g.memory, op.Recv.Addr()
	call.Offset, _ = segment.Offset(input)

	hardware := g.fleet.hardware
	hardware.Multicast = hardware.Multicast && g.memory.Multicast != 0
	if call.Algorithm = kernel.Algorithm(op.Algorithm); op.Algorithm == engine.Auto {
		// The limits are where NCCL is faster. Other backends would copy through the host.
		if call.Algorithm = hardware.Choose(call.Shape); call.Algorithm == kernel.None && !r.onNCCL() {
			call.Algorithm = kernel.TwoShot
		}
	}
	if !hardware.Supports(call.Shape, call.Algorithm) {
		return nil
	}
	return g
}

func (r *Runner) onNCCL() bool { return r.comm.Backend() == "nccl" }

// Supports reports whether a kernel runs op and, unless the algorithm is forced, is the fastest way.
func (r *Runner) Supports(op *engine.Op) bool { return r.plan(op, new(kernel.Call)) != nil }

// Run launches a kernel for each op, and waits for them or leaves them on the caller's stream.
func (r *Runner) Run(call engine.Call, ops []engine.Op) error {
	if err := (engine.Waiter{Call: call}).Enter(context.Background()); err != nil {
		return err
	}
	defer heap.Leave()
	if on := call.EnqueueOn(); on != nil {
		return r.enqueue(call, ops, on)
	}
	for len(ops) > 0 {
		f := r.plan(&ops[0], new(kernel.Call)).fleet
		n, err := r.launch(call, ops, f, f.stream)
		if ops = ops[n:]; err == nil && len(ops) == 0 {
			err = call.Queued(f.stream)
		}
		if err = f.await(call, f.stream, err); err != nil {
			return err
		}
	}
	return nil
}

// launch puts the first ops on s, as many as are f's.
func (r *Runner) launch(call engine.Call, ops []engine.Op, f *fleet, s *cudart.Stream) (n int, err error) {
	for _, event := range call.After() {
		if err := s.WaitEvent(event); err != nil {
			return 0, err
		}
	}
	for ; n < len(ops) && err == nil; n++ {
		var c kernel.Call
		if r.plan(&ops[n], &c).fleet != f {
			break
		}
		err = f.team.Launch(s, f.status, &c)
	}
	return n, err
}

func (r *Runner) enqueue(call engine.Call, ops []engine.Op, on *cudart.Stream) error {
	for i := range ops {
		g := r.plan(&ops[i], new(kernel.Call))
		if _, err := r.launch(call, ops[i:i+1], g.fleet, on); err != nil {
			return err
		}
		if err := g.fleet.track(g, collective, on); err != nil {
			return err
		}
	}
	return call.Queued(on)
}

// await returns once s has passed its kernels, even after an error, since they write the caller's memory.
func (f *fleet) await(call engine.Call, s *cudart.Stream, err error) error {
	if err == nil {
		err = until(call, nil, s.Query)
	}
	if err != nil {
		f.status.Abort()
		drain(s)
		return err
	}
	if err = f.gaveUp(); err == nil {
		return nil
	}
	// The rank that stopped them knows why, and the news is on its way.
	deadline := time.Now().Add(2 * time.Second)
	_ = until(call, nil, func() (bool, error) { return time.Now().After(deadline), nil })
	return err
}

// Audit returns an error if a kernel that nobody waits for has given up. A peer that
// aborts ends it through the GPUs, sooner than its news can come through the host.
func (r *Runner) Audit() (err error) {
	deadline := time.Now().Add(500 * time.Millisecond) // for that news, which says more
	_ = until(nil, nil, func() (bool, error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, f := range r.fleets {
			err = cmp.Or(err, f.gaveUp())
		}
		return err == nil || r.aborted.Load() || time.Now().After(deadline), nil
	})
	return err
}

// gaveUp returns an error if a kernel has ended without doing its work.
func (f *fleet) gaveUp() error {
	rank, ok := f.status.GaveUp()
	if !ok {
		return nil
	}
	world := f.comm.Team().Members()[min(rank, f.shape.Ranks-1)]
	return fault.Blame(world, fmt.Errorf("rank %d stopped the kernels on symmetric memory: %w", world, fault.ErrPeerLost))
}
