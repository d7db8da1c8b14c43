package nccl

import (
	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/cudart"
	raw "github.com/goccl/goccl/internal/bind/nccl"
)

// shape is how a collective lays out its two buffers.
type shape struct {
	name       string
	sendsWhole bool // send is the whole and recv the part; else the reverse
	blocked    bool // the whole has a part for every rank; else just one
	rooted     bool // only the root uses the whole
	apart      bool // there is no in-place form
	reduces    bool
}

var (
	allReduce     = shape{name: "AllReduce", reduces: true}
	reduce        = shape{name: "Reduce", reduces: true, rooted: true}
	reduceScatter = shape{name: "ReduceScatter", reduces: true, sendsWhole: true, blocked: true}
	broadcast     = shape{name: "Broadcast", sendsWhole: true, rooted: true}
	allGather     = shape{name: "AllGather", blocked: true}
	gather        = shape{name: "Gather", blocked: true, rooted: true}
	scatter       = shape{name: "Scatter", sendsWhole: true, blocked: true, rooted: true}
	allToAll      = shape{name: "AllToAll", apart: true}
)

// AllReduce queues the reduction of every rank's send into every rank's recv,
// which has the same length and may be the same buffer (ncclAllReduce).
func (c *Comm) AllReduce(send, recv buffer.Buffer, op Op, s *cudart.Stream) error {
	var o operands
	if err := o.collective(c, &allReduce, &send, &recv, op, 0, s); err != nil {
		return err
	}
	return check(raw.AllReduce(c.in, o.send, o.recv, o.count, o.code, int32(op), o.comm, o.stream))
}

// Reduce is AllReduce into the root's recv alone; other ranks' is ignored (ncclReduce).
func (c *Comm) Reduce(send, recv buffer.Buffer, op Op, root int, s *cudart.Stream) error {
	var o operands
	if err := o.collective(c, &reduce, &send, &recv, op, root, s); err != nil {
		return err
	}
	return check(raw.Reduce(c.in, o.send, o.recv, o.count, o.code, int32(op), int32(root), o.comm, o.stream))
}

// ReduceScatter queues the reduction of block i of every rank's send into rank
// i's recv (ncclReduceScatter). send has Size blocks as long as recv, which may
// be this rank's block of it.
func (c *Comm) ReduceScatter(send, recv buffer.Buffer, op Op, s *cudart.Stream) error {
	var o operands
	if err := o.collective(c, &reduceScatter, &send, &recv, op, 0, s); err != nil {
		return err
	}
	return check(raw.ReduceScatter(c.in, o.send, o.recv, o.count, o.code, int32(op), o.comm, o.stream))
}

// Broadcast queues a copy of the root's send into every rank's recv, which may be
// the same buffer; other ranks' send is ignored (ncclBroadcast).
func (c *Comm) Broadcast(send, recv buffer.Buffer, root int, s *cudart.Stream) error {
	var o operands
	if err := o.collective(c, &broadcast, &send, &recv, Sum, root, s); err != nil {
		return err
	}
	return check(raw.Broadcast(c.in, o.send, o.recv, o.count, o.code, int32(root), o.comm, o.stream))
}

// AllGather queues a copy of rank i's send into block i of every rank's recv
// (ncclAllGather). recv has Size blocks as long as send, which may be this
// rank's block of it.
func (c *Comm) AllGather(send, recv buffer.Buffer, s *cudart.Stream) error {
	var o operands
	if err := o.collective(c, &allGather, &send, &recv, Sum, 0, s); err != nil {
		return err
	}
	return check(raw.AllGather(c.in, o.send, o.recv, o.count, o.code, o.comm, o.stream))
}

// Gather is AllGather into the root's recv alone; other ranks' is ignored
// (ncclGather; before NCCL 2.28.3, sends and receives).
func (c *Comm) Gather(send, recv buffer.Buffer, root int, s *cudart.Stream) error {
	var o operands
	if err := o.collective(c, &gather, &send, &recv, Sum, root, s); err != nil {
		return err
	}
	if !raw.SymGather.Present() {
		return o.gatherByPeers(c, root)
	}
	return check(raw.Gather(c.in, o.send, o.recv, o.count, o.code, int32(root), o.comm, o.stream))
}

// Scatter queues a copy of block i of the root's send into rank i's recv; other
// ranks' send is ignored (ncclScatter; before NCCL 2.28.3, sends and receives).
// The root's recv may be its block of send.
func (c *Comm) Scatter(send, recv buffer.Buffer, root int, s *cudart.Stream) error {
	var o operands
	if err := o.collective(c, &scatter, &send, &recv, Sum, root, s); err != nil {
		return err
	}
	if !raw.SymScatter.Present() {
		return o.scatterByPeers(c, root)
	}
	return check(raw.Scatter(c.in, o.send, o.recv, o.count, o.code, int32(root), o.comm, o.stream))
}

// AllToAll queues a copy of block j of rank i's send into block i of rank j's recv
// (ncclAlltoAll; before NCCL 2.28.3, sends and receives). Both have Size equal
// blocks, and they must not overlap.
func (c *Comm) AllToAll(send, recv buffer.Buffer, s *cudart.Stream) error {
	var o operands
	if err := o.collective(c, &allToAll, &send, &recv, Sum, 0, s); err != nil {
		return err
	}
	if send.Len()%c.size != 0 {
		return refuse("AllToAll", "send has %d elements, want a multiple of the %d ranks", send.Len(), c.size)
	}
	o.count, o.bytes = o.count/uint64(c.size), o.bytes/c.size
	if !raw.SymAlltoAll.Present() {
		return o.allToAllByPeers(c)
	}
	return check(raw.AlltoAll(c.in, o.send, o.recv, o.count, o.code, o.comm, o.stream))
}
