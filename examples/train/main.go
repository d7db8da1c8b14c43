// Train fits a small network by data parallelism. Each rank takes a share of
// the batch, and the gradients are summed in buckets while the backward pass
// is still running. It ends at the weights that one rank gets from the whole batch.
//
//	goccl run -n 4 ./examples/train
//
// gonum computes on the host. With a GPU for each rank the gradients travel by NCCL.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/comm"
	"github.com/goccl/goccl/group"
	"github.com/goccl/goccl/reduceop"
)

const (
	samples    = 256
	steps      = 40
	rate       = 0.1 / samples // gradients are sums, so shares may differ in size
	bucketSize = 512           // elements; a real model wants a few million
)

var widths = []int{2, 24, 24, 24, 1}

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	world, err := group.Init(ctx, nil)
	if err != nil {
		return err
	}
	defer world.Close()
	c := world.Global()
	if c.Size() > samples {
		return fmt.Errorf("there are %d ranks, want at most one for each of the %d samples", c.Size(), samples)
	}

	// Each rank starts from other random weights, and takes over rank 0's.
	net := newNetwork(uint64(c.Rank()), widths...)
	var params []buffer.Buffer
	for _, l := range net {
		params = append(params, buffer.Of(l.params))
	}
	if err := c.BroadcastCoalesced(ctx, params, 0); err != nil {
		return err
	}

	x, y := dataset(samples)
	from, to := c.Rank()*samples/c.Size(), (c.Rank()+1)*samples/c.Size()
	myX, myY := x.Slice(from, to, 0, 2).(*mat.Dense), y.Slice(from, to, 0, 1).(*mat.Dense)
	first := net.loss(x, y)
	for range steps {
		if err := sumGradients(ctx, c, net, myX, myY); err != nil {
			return err
		}
		net.descend(rate)
	}

	// Agree gives every rank the same verdict.
	if err := c.Agree(ctx, check(net, x, y, first)); err != nil {
		return err
	}
	if c.Rank() == 0 {
		fmt.Printf("ok: %d ranks on %s, loss %.4f -> %.4f\n", c.Size(), c.Backend(), first, net.loss(x, y))
	}
	return nil
}

// sumGradients leaves the gradient of the whole batch in net, on every rank.
func sumGradients(ctx context.Context, c *comm.Communicator, net network, x, y *mat.Dense) (err error) {
	var (
		bucket []buffer.Buffer
		filled int
		works  []*comm.Work
	)
	for l := range net.backward(x, y) {
		bucket, filled = append(bucket, buffer.Of(l.grads)), filled+len(l.grads)
		if filled < bucketSize && l != net[0] {
			continue
		}
		// Start returns at once: this bucket travels while the layers below are computed.
		var work *comm.Work
		if work, err = c.Start(ctx, new(comm.Batch).AllReduceCoalescedInPlace(bucket, reduceop.Sum)); err != nil {
			break
		}
		works, bucket, filled = append(works, work), nil, 0
	}
	for _, work := range works {
		err = errors.Join(err, work.Wait(ctx))
	}
	return err
}

// check trains again on the whole batch, with no communication, and compares.
func check(net network, x, y *mat.Dense, firstLoss float64) error {
	alone := newNetwork(0, widths...)
	for range steps {
		for range alone.backward(x, y) {
		}
		alone.descend(rate)
	}
	for i, l := range net {
		if !floats.EqualApprox(l.params, alone[i].params, 1e-9) {
			return fmt.Errorf("layer %d is %g away from that of one rank alone", i, floats.Distance(l.params, alone[i].params, 2))
		}
	}
	if loss := net.loss(x, y); loss > firstLoss/2 {
		return fmt.Errorf("the loss went from %g to %g, want it halved", firstLoss, loss)
	}
	return nil
}
