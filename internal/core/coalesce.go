package core

import (
	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/view"
)

// bundle is a coalesced call: one op, on many buffers.
type bundle struct {
	op      engine.Op // its type and views are of no meaning
	buffers []buffer.Buffer
}

// coalesce packs small buffers of a type into buckets, and runs one op for each
// bucket. Buffers that would fill much of one go by themselves.
func (p *program) coalesce(b *bundle, staged bool) {
	var done uint32 // a bit for each type
	for i := range b.buffers {
		op := b.op
		if op.Type = b.typeOf(i); done&(1<<op.Type) == 0 {
			done |= 1 << op.Type
			p.coalesceType(b, op, i, staged)
		}
	}
}

// typeOf returns the type that a buffer is packed as. A Broadcast only moves bytes.
func (b *bundle) typeOf(i int) buffer.DType {
	if b.op.Kind == engine.Broadcast {
		return buffer.Uint8
	}
	return b.buffers[i].DType()
}

func (p *program) coalesceType(b *bundle, op engine.Op, first int, staged bool) {
	area := p.area()
	if p.err != nil {
		return
	}
	capacity := min(p.s.traits.BucketBytes, area.Size())
	if op.Kind.Reduces() && !p.reduces(&op) {
		capacity = min(capacity, area.Size()/2)
	}
	filled := 0
	for i := first; i < len(b.buffers) && p.err == nil; i++ {
		v := view.View(b.buffers[i])
		if b.typeOf(i) != op.Type || v.Size() > capacity/4 {
			continue
		}
		if filled+v.Size() > capacity {
			p.ship(op, area.Cut(0, filled))
			filled = 0
		}
		p.packed = append(p.packed, v)
		filled += v.Size()
	}
	p.ship(op, area.Cut(0, filled))

	for i := first; i < len(b.buffers); i++ {
		if v := view.View(b.buffers[i]); v.Size() > capacity/4 && b.typeOf(i) == op.Type {
			op.Send, op.Recv = v.Untagged(), v.Untagged()
			p.collective(&op, staged)
		}
	}
	p.endGroup()
}

// ship packs the waiting buffers into a bucket, runs the op on it, and unpacks them.
func (p *program) ship(op engine.Op, bucket view.View) {
	gives, takes := p.roles(&op)
	for at, i := 0, 0; gives && i < len(p.packed); i++ {
		p.copy(bucket.Cut(at, p.packed[i].Size()), p.packed[i])
		at += p.packed[i].Size()
	}
	p.inArea(op, bucket)
	for at, i := 0, 0; takes && i < len(p.packed); i++ {
		p.copy(p.packed[i], bucket.Cut(at, p.packed[i].Size()))
		at += p.packed[i].Size()
	}
	p.packed = emptied(p.packed)
}
