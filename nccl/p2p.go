package nccl

import (
	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/cudart"
	raw "github.com/goccl/goccl/internal/bind/nccl"
)

// Send queues sending b to peer, whose Recv has the same type and length
// (ncclSend). Sends and receives match in order. Those that depend on each other,
// such as an exchange or a send to oneself, must share a [Group].
func (c *Comm) Send(b buffer.Buffer, peer int, s *cudart.Stream) error {
	var o operands
	if err := o.pointToPoint(c, "Send", &b, peer, s); err != nil {
		return err
	}
	return o.sendBlock(c, 0, peer)
}

// Recv queues receiving b from peer; see Send (ncclRecv).
func (c *Comm) Recv(b buffer.Buffer, peer int, s *cudart.Stream) error {
	var o operands
	if err := o.pointToPoint(c, "Recv", &b, peer, s); err != nil {
		return err
	}
	return o.recvBlock(c, 0, peer)
}

func (o *operands) pointToPoint(c *Comm, call string, b *buffer.Buffer, peer int, s *cudart.Stream) error {
	if err := o.begin(c, call, peer, s); err != nil {
		return err
	}
	e, err := c.extentOf(call, "the buffer", b)
	o.send, o.recv = e.addr, e.addr
	o.measure(e)
	return err
}

func (o *operands) sendBlock(c *Comm, block, peer int) error {
	return check(raw.Send(c.in, o.send+uintptr(block*o.bytes), o.count, o.code, int32(peer), o.comm, o.stream))
}

func (o *operands) recvBlock(c *Comm, block, peer int) error {
	return check(raw.Recv(c.in, o.recv+uintptr(block*o.bytes), o.count, o.code, int32(peer), o.comm, o.stream))
}

// withPeers groups what each makes for every peer. Like a collective, it drops an empty call.
func (o *operands) withPeers(c *Comm, each func(peer int) error) error {
	if o.count == 0 {
		return nil
	}
	return Group(func() error {
		for peer := range c.size {
			if err := each(peer); err != nil {
				return err
			}
		}
		return nil
	})
}

func (o *operands) allToAllByPeers(c *Comm) error {
	return o.withPeers(c, func(peer int) error {
		if err := o.sendBlock(c, peer, peer); err != nil {
			return err
		}
		return o.recvBlock(c, peer, peer)
	})
}

func (o *operands) gatherByPeers(c *Comm, root int) error {
	inPlace := o.send == o.recv+uintptr(root*o.bytes)
	return o.withRoot(c, root, inPlace, o.sendBlock, o.recvBlock)
}

func (o *operands) scatterByPeers(c *Comm, root int) error {
	inPlace := o.recv == o.send+uintptr(root*o.bytes)
	return o.withRoot(c, root, inPlace, o.recvBlock, o.sendBlock)
}

// withRoot has every rank move its part with the root, and the root a block with every rank.
func (o *operands) withRoot(c *Comm, root int, inPlace bool, part, block func(c *Comm, block, peer int) error) error {
	return o.withPeers(c, func(peer int) (err error) {
		if peer == root && c.rank == root && inPlace {
			return nil
		}
		if peer == root {
			err = part(c, 0, root)
		}
		if err == nil && c.rank == root {
			err = block(c, peer, peer)
		}
		return err
	})
}
