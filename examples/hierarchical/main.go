// Hierarchical averages a vector in three steps, so that only one rank of each
// node uses the network: reduce within nodes, all-reduce across them, and
// broadcast back. The nodes may differ in size.
//
//	goccl run -n 5 -nodes 2 ./examples/hierarchical
//
// With a GPU for each rank the same calls run on NCCL.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/group"
	"github.com/goccl/goccl/reduceop"
)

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

	values := make([]float64, 1<<16)
	for i := range values {
		values[i] = float64(i + 2*world.Rank())
	}
	if err := average(ctx, world, values); err != nil {
		return err
	}

	// The mean of 0, 2, ..., 2(n-1) is n-1, and whole numbers add exactly.
	for i, got := range values {
		if want := float64(i + world.Size() - 1); got != want {
			return fmt.Errorf("element %d is %v, want %v", i, got, want)
		}
	}
	leaders, err := world.InterNode(ctx)
	if err == nil && world.Rank() == 0 {
		fmt.Printf("ok: %d ranks on %s, in %d nodes\n", world.Size(), world.Global().Backend(), leaders.Size())
	}
	return err
}

// average replaces every rank's values with their mean over g.
func average(ctx context.Context, g *group.Group, values []float64) error {
	// The group makes each of these once, and closes it.
	node, err := g.IntraNode(ctx)
	if err != nil {
		return err
	}
	leaders, err := g.InterNode(ctx) // rank 0 of each node
	if err != nil {
		return err
	}

	buf := buffer.Of(values)
	if err := node.ReduceInPlace(ctx, buf, 0, reduceop.Sum); err != nil {
		return err
	}
	// On a rank that is not a leader this does nothing, so it needs no "if".
	if err := leaders.AllReduceInPlace(ctx, buf, reduceop.Sum); err != nil {
		return err
	}
	if err := node.Broadcast(ctx, buf, 0); err != nil {
		return err
	}
	// Divide once, here. With Avg at both levels, small nodes would count for too much.
	for i := range values {
		values[i] /= float64(g.Size())
	}
	return nil
}
