package nccl

import (
	"fmt"
	"math/bits"

	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/cudart"
	"github.com/goccl/goccl/internal/bind/cuda"
	raw "github.com/goccl/goccl/internal/bind/nccl"
	"github.com/goccl/goccl/internal/view"
)

// operands are a call's arguments as NCCL takes them. NCCL checks no pointer, and
// takes any other bad argument as the failure of the whole group, or of a
// non-blocking communicator for good. So everything is checked on the way here.
type operands struct {
	comm, stream uintptr
	send, recv   uintptr // NULL where this rank has no use for one
	count        uint64  // of one block
	bytes        int     // of one block
	code         int32
}

// begin checks the communicator, the stream, and a root or peer.
func (o *operands) begin(c *Comm, call string, rank int, s *cudart.Stream) (err error) {
	o.comm, err = c.use(call)
	switch {
	case err != nil:
		return err
	case s == nil:
		return refuse(call, "the stream is nil, want one (the default stream is cudart.BorrowStream(device, 0))")
	case s.Device() != c.device:
		return refuse(call, "the stream is on GPU %d, want GPU %d", s.Device(), c.device)
	case rank < 0 || rank >= c.size:
		return refuse(call, "the root or peer is %d, want 0 to %d", rank, c.size-1)
	}
	if o.stream = s.Handle(); o.stream == cuda.Closed {
		return fmt.Errorf("nccl: %s: the stream is %w", call, ErrClosed)
	}
	return nil
}

// extent is a checked buffer.
type extent struct {
	addr  uintptr
	bytes int
	dtype buffer.DType
}

func (e extent) len() int { return e.bytes / max(e.dtype.Size(), 1) }

func (c *Comm) extentOf(call, name string, b *buffer.Buffer) (extent, error) {
	v := (*view.View)(b)
	if err := v.Err(); err != nil {
		return extent{}, failed(call+": "+name, err)
	}
	if device, ok := v.Device(); (!ok || device != c.device) && v.Size() != 0 {
		return extent{}, refuse(call, "%s is %v, want memory on GPU %d", name, *b, c.device)
	}
	return extent{v.Addr(), v.Size(), buffer.DType(v.DType())}, nil
}

func (o *operands) collective(c *Comm, k *shape, send, recv *buffer.Buffer, op Op, root int, s *cudart.Stream) error {
	if err := o.begin(c, k.name, root, s); err != nil {
		return err
	}
	partName, wholeName, partBuffer, wholeBuffer := "send", "recv", send, recv
	if k.sendsWhole {
		partName, wholeName, partBuffer, wholeBuffer = "recv", "send", recv, send
	}
	part, err := c.extentOf(k.name, partName, partBuffer)
	if err != nil {
		return err
	}
	var whole extent
	if !k.rooted || c.rank == root {
		if whole, err = c.extentOf(k.name, wholeName, wholeBuffer); err != nil {
			return err
		}
		blocks, mine := 1, 0
		if k.blocked {
			blocks, mine = c.size, c.rank
		}
		switch {
		case part.dtype != whole.dtype && part.dtype != 0 && whole.dtype != 0:
			return refuse(k.name, "%s holds %v, want %s's %v", wholeName, whole.dtype, partName, part.dtype)
		case whole.bytes != blocks*part.bytes:
			return refuse(k.name, "%s has %d elements, want %d for the %d of %s", wholeName, whole.len(), blocks*part.len(), part.len(), partName)
		case part.addr >= whole.addr+uintptr(whole.bytes) || whole.addr >= part.addr+uintptr(part.bytes):
		case k.apart:
			return refuse(k.name, "send overlaps recv, want them apart")
		case part.addr != whole.addr+uintptr(mine*part.bytes):
			return refuse(k.name, "send overlaps recv, want them apart, or %s at element %d of %s", partName, mine*part.len(), wholeName)
		}
	}
	if o.send, o.recv = part.addr, whole.addr; k.sendsWhole {
		o.send, o.recv = o.recv, o.send
	}
	o.measure(part)
	if !k.reduces {
		return nil
	}
	return o.reduction(c, k.name, part, whole, op)
}

// measure counts e as NCCL will move it: as bytes, unless every release has its type.
func (o *operands) measure(e extent) {
	o.bytes, o.count, o.code = e.bytes, uint64(e.bytes), raw.Uint8
	if d := dataTypes[e.dtype]; d.since == oldest {
		o.count, o.code = o.count>>bits.TrailingZeros(uint(e.dtype.Size())), d.code
	}
}

func (o *operands) reduction(c *Comm, call string, part, whole extent, op Op) error {
	t := part.dtype
	if t == 0 && part.bytes == 0 {
		t = buffer.Uint8
	}
	if !c.CanReduce(t) {
		return c.irreducible(call, t)
	}
	o.code = dataTypes[t].code
	if (part.addr|whole.addr)&uintptr(t.Size()-1) != 0 {
		return refuse(call, "send is at %#x and recv at %#x, want multiples of %d for %v", o.send, o.recv, t.Size(), t)
	}
	if op >= Sum && op <= Avg {
		return nil
	}
	switch made, ok := c.scaled[op]; {
	case !ok:
		return refuse(call, "op is %d, want one of NCCL's or a PreMulSum of this communicator", op)
	case made != t:
		return refuse(call, "the buffers hold %v, want the PreMulSum's %v", t, made)
	}
	return nil
}
