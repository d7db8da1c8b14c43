package core

import (
	"context"

	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/reduce"
	"github.com/goccl/goccl/internal/view"
	"github.com/goccl/goccl/reduceop"
)

// Quick is Do for the calls that programs make most, which on shared memory take
// less time than planning them in general does. It skips that for a call that is
// plainly right, on host memory, with nothing ahead of it. Any other goes to Do.
// A call with one buffer passes it as both.
func (c *Comm) Quick(ctx context.Context, name Name, send, recv buffer.Buffer, op reduceop.Op) error {
	s := c.s
	if s != nil && s.quick && c.stream == nil && c.algorithm == engine.Auto && ctx != nil {
		if bytes, ok := plainlyRight(name, view.View(send), view.View(recv), op, s.size); ok {
			if r := s.admitQuickly(ctx, name, view.View(send), view.View(recv), op, bytes); r != nil {
				return r.runQuickly()
			}
		}
	}
	if methods[name].inPlace {
		recv = buffer.Buffer{}
	}
	return c.Do(ctx, Entry{Name: name, Send: send, Recv: recv, Reduce: op})
}

// plainlyRight accepts only what layout would, and returns the same bytes.
func plainlyRight(name Name, send, recv view.View, op reduceop.Op, ranks int) (bytes int, ok bool) {
	t := buffer.DType(send.DType())
	if !send.OnHost() || !recv.OnHost() || recv.DType() != uint8(t) || !reduce.Valid(t, op) {
		return 0, false
	}
	switch bytes = min(send.Size(), recv.Size()); name {
	case AllReduceInPlace:
		return bytes, true
	case AllReduce:
		ok = send.Size() == recv.Size()
	case AllGather:
		ok = recv.Size() == ranks*send.Size()
	case ReduceScatter:
		ok = send.Size() == ranks*recv.Size()
	case AllToAll:
		bytes /= ranks
		ok = send.Size() == recv.Size() && bytes*ranks == send.Size() && bytes&(t.Size()-1) == 0
	}
	return bytes, ok && !send.Overlaps(recv)
}

// admitQuickly is admit for such a call. It returns nil if the call has to queue, or fail.
func (s *state) admitQuickly(ctx context.Context, name Name, send, recv view.View, reduction reduceop.Op, bytes int) *request {
	s.mu.Lock()
	last := len(s.spare) - 1
	if s.cause != nil || s.collectives.last != nil || last < 0 || cap(s.spare[last].ops) == 0 {
		s.mu.Unlock()
		return nil
	}
	r := s.spare[last]
	r.ops, r.calls = r.ops[:1], r.calls[:1]
	op, call := &r.ops[0], &r.calls[0]
	op.Kind, op.Type, op.Reduce, op.Send, op.Recv = methods[name].kind, buffer.DType(send.DType()), reduction, send, recv
	call.name, call.dtype, call.reduce, call.bytes = name, op.Type, reduction, bytes
	if !send.Plain() || !recv.Plain() {
		if send.Err() != nil || recv.Err() != nil || r.use(send) != nil || r.use(recv) != nil {
			r.reset()
			s.mu.Unlock()
			return nil
		}
		r.placeInSegments(op, call)
	}
	s.seq++
	r.ctx, r.mode, r.seq = ctx, blocking, s.seq
	r.sign(signature(op), uint64(bytes))
	if r.mark.Hash = mix(r.mark.Hash, r.seq); !s.checking {
		r.mark.Hash = 0
	}
	r.turn.join(s, &s.collectives)
	s.spare = s.spare[:last]
	s.active = append(s.active, r)
	r.summarize(s.history.next(max(send.Size(), recv.Size())))
	s.mu.Unlock()
	return r
}

// runQuickly is run and finish, undoing only what admitQuickly did.
func (r *request) runQuickly() error {
	s, op := r.s, &r.ops[0]
	if r.ctx.Err() != nil {
		return r.finish(r.Poll(nil))
	}
	op.Mark.Hash = r.mark.Hash
	if err := s.engine.Run(r, r.ops); err != nil {
		return r.finish(r.afterAlone(err))
	}
	s.mu.Lock()
	if len(s.active) > 1 || s.cause != nil || !r.since.IsZero() {
		s.mu.Unlock()
		return r.finish(nil)
	}
	call := &r.calls[0]
	r.summarize(&s.finished)
	if len(r.segments) > 0 {
		r.releaseSegments()
		call.send, call.recv = place{}, place{}
	}
	op.Kind, op.Type, op.Reduce, op.Send, op.Recv, op.Mark.Hash = 0, 0, 0, view.View{}, view.View{}, 0
	call.name, call.dtype, call.reduce, call.bytes = 0, 0, 0, 0
	r.ops, r.calls, r.ctx, r.seq, r.mark.Hash = r.ops[:0], r.calls[:0], nil, 0, 0
	r.turn.lane, s.collectives.last = nil, nil
	s.active = s.active[:0]
	s.spare = append(s.spare, r)
	s.mu.Unlock()
	return nil
}
