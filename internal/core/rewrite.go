package core

import (
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/fault"
	"github.com/goccl/goccl/internal/view"
)

// rewritable reports whether an op that the engine lacks comes to a group of
// ops that it has, on the same memory.
func (p *program) rewritable(op *engine.Op) bool {
	switch op.Kind {
	case engine.Gather, engine.Scatter, engine.AllToAll, engine.AllToAllV, engine.AllGatherV:
		return !op.InPlace
	case engine.ReduceScatterV:
		return p.reduces(op)
	}
	return false
}

// reduces reports whether the engine can do the arithmetic of a reduction.
func (p *program) reduces(op *engine.Op) bool {
	probe := engine.Op{Kind: op.Kind, Type: op.Type, Reduce: op.Reduce}
	if p.supports(probe) {
		return true
	}
	probe.Kind = engine.Reduce
	return op.Kind == engine.ReduceScatterV && p.supports(probe)
}

// supports asks the engine about an op, which would otherwise escape to the heap.
func (p *program) supports(op engine.Op) bool {
	p.probe = op
	return p.s.engine.Supports(&p.probe)
}

// rewrite adds to the open group what a rewritable op comes to.
func (p *program) rewrite(op *engine.Op) {
	n, me := p.s.size, p.s.rank
	sendBlocks, recvBlocks := op.SendBlocks(n), op.RecvBlocks(n)
	sendAt, recvAt := 0, 0
	for peer := range n {
		// Cutting is only arithmetic; each kind uses the side that it has in blocks.
		out, in := op.Send.Untagged().Cut(sendAt, sendBlocks.Size(peer)), op.Recv.Untagged().Cut(recvAt, recvBlocks.Size(peer))
		sendAt, recvAt = sendAt+out.Size(), recvAt+in.Size()
		switch root := op.Peer; op.Kind {
		case engine.AllToAll, engine.AllToAllV:
			p.exchange(op, peer, out, in)
		case engine.Gather:
			p.exchange(op, peer, onlyIf(peer == root, op.Send), in)
		case engine.Scatter:
			p.exchange(op, peer, out, onlyIf(peer == root, op.Recv))
		case engine.AllGatherV:
			if peer == me {
				p.copy(in, op.Send)
			}
			p.add(engine.Op{Kind: engine.Broadcast, Type: op.Type, Peer: peer, Send: in, Recv: in})
		case engine.ReduceScatterV:
			p.add(engine.Op{Kind: engine.Reduce, Type: op.Type, Reduce: op.Reduce, Peer: peer, Send: out, Recv: onlyIf(peer == me, op.Recv)})
		default:
			p.err = fault.Unsupported("the %s backend lacks an operation that nothing can stand in for (kind %d)", p.s.traits.Backend, op.Kind)
			return
		}
	}
}

func onlyIf(condition bool, v view.View) view.View {
	if condition {
		return v
	}
	return view.View{}
}

// exchange sends out to a peer and receives in from it. Either may be empty.
func (p *program) exchange(op *engine.Op, peer int, out, in view.View) {
	if peer == p.s.rank {
		p.copyLater(in, out)
		return
	}
	p.add(engine.Op{Kind: engine.Send, Type: op.Type, Peer: peer, Send: out})
	p.add(engine.Op{Kind: engine.Recv, Type: op.Type, Peer: peer, Recv: in})
}
