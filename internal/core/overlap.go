package core

import (
	"cmp"
	"slices"

	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/fault"
	"github.com/goccl/goccl/internal/view"
)

// extent is memory that one op of a request reads or writes.
type extent struct {
	device     int // -1 on the host
	start, end uintptr
	written    bool
}

// checkOverlap refuses a request in which one op writes what another one uses.
// Ops may run in any order, or at once, so the result would be undefined.
func (r *request) checkOverlap() error {
	// Training loops coalesce the same buffers every step, and sorting thousands
	// costs about as much as reducing them. The mark covers their lengths.
	var digest uint64
	if len(r.calls) == 1 {
		if digest = mix(r.mark.Hash, r.bundles[0].where) | 1; digest == r.s.disjoint {
			return nil
		}
	}
	r.extents = r.extents[:0]
	for _, ops := range [...][]engine.Op{r.ops, r.transfers, r.local} {
		for i := range ops {
			op := &ops[i]
			written := op.Kind != engine.Broadcast || op.Peer != r.s.rank
			switch {
			case op.Kind == engine.Copy && !op.Send.Same(op.Recv) || !op.Send.Overlaps(op.Recv):
				r.addExtent(op.Send, false)
				r.addExtent(op.Recv, true)
			case op.Send.Size() > op.Recv.Size():
				r.addExtent(op.Send, written)
			default:
				r.addExtent(op.Recv, written)
			}
		}
	}
	for i := range r.bundles {
		b := &r.bundles[i]
		for j := range b.buffers {
			r.addExtent(view.View(b.buffers[j]), b.op.Kind != engine.Broadcast || b.op.Peer != r.s.rank)
		}
	}

	slices.SortFunc(r.extents, func(a, b extent) int { return cmp.Or(a.device-b.device, cmp.Compare(a.start, b.start)) })
	var used, written uintptr // the furthest ends so far
	for i, e := range r.extents {
		if i > 0 && e.device != r.extents[i-1].device {
			used, written = 0, 0
		}
		if e.start < written || e.written && e.start < used {
			return fault.Argument("%s: two buffers overlap at address %#x and one of them is written, want them apart",
				r.summary().title(), e.start)
		}
		if used = max(used, e.end); e.written {
			written = max(written, e.end)
		}
	}
	r.s.disjoint = digest
	return nil
}

func (r *request) addExtent(v view.View, written bool) {
	if v.Size() > 0 {
		r.extents = append(r.extents, extent{deviceOf(v), v.Addr(), v.Addr() + uintptr(v.Size()), written})
	}
}

// deviceOf returns a view's GPU, or -1 on the host.
func deviceOf(v view.View) int {
	if device, ok := v.Device(); ok {
		return device
	}
	return -1
}
