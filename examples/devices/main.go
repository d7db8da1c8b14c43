// Devices drives all of a machine's GPUs from one process, with a goroutine for
// each. It records an all-reduce of device memory in a CUDA graph, and replays it.
//
//	go run ./examples/devices
//
// With no GPU, or no NCCL, two goroutines make the same sums in Go memory.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/comm"
	"github.com/goccl/goccl/cudart"
	"github.com/goccl/goccl/group"
	"github.com/goccl/goccl/reduceop"
)

const length, rounds = 1 << 12, 3

func main() {
	n, err := cudart.DeviceCount()
	if err != nil {
		fmt.Println("no GPU:", err)
		n = 2
	}
	// Run starts the ranks itself, so this program needs no launcher.
	if err := group.Run(context.Background(), n, nil, rank); err != nil {
		log.Fatal(err)
	}
}

func rank(ctx context.Context, world *group.Group) (err error) {
	c := world.Global()
	if device, ok := c.Device(); ok {
		err = onGPU(ctx, c, device)
	} else {
		values := make([]float32, length)
		err = sumRounds(c, values, func() error { return c.AllReduceInPlace(ctx, buffer.Of(values), reduceop.Sum) })
	}
	if err == nil && c.Rank() == 0 {
		fmt.Printf("ok: %d ranks on %s, in one process\n", c.Size(), c.Backend())
	}
	return err
}

func onGPU(ctx context.Context, c *comm.Communicator, device int) error {
	stream, err := cudart.NewStream(device, nil)
	if err != nil {
		return err
	}
	defer stream.Close()
	memory, err := cudart.Alloc(device, buffer.Float32, length)
	if err != nil {
		return err
	}
	defer memory.Close()
	// A stream can copy to and from pinned memory, but not Go's.
	pinned, err := cudart.AllocPinned(device, buffer.Float32, length)
	if err != nil {
		return err
	}
	defer pinned.Close()
	values, err := buffer.Elements[float32](pinned.Buffer())
	if err != nil {
		return err
	}

	// Allocating and freeing can wait for all GPUs of the process, and so for a
	// collective that is waiting for this rank. Barriers keep the two apart.
	if err := c.Barrier(ctx); err != nil {
		return err
	}

	// Nothing runs here: the three steps are recorded.
	graph, err := stream.Capture(func() error {
		if err := stream.Copy(memory.Buffer(), pinned.Buffer()); err != nil {
			return err
		}
		if err := c.Enqueue(ctx, stream, new(comm.Batch).AllReduceInPlace(memory.Buffer(), reduceop.Sum)); err != nil {
			return err
		}
		return stream.Copy(pinned.Buffer(), memory.Buffer())
	})
	if err != nil {
		return err
	}
	defer graph.Close()
	if err := c.Barrier(ctx); err != nil {
		return err
	}

	err = sumRounds(c, values, func() error {
		if err := graph.Launch(stream); err != nil {
			return err
		}
		if err := stream.Synchronize(ctx); err != nil {
			return err
		}
		return c.Err() // enqueued work reports its failure here
	})
	// Agree is a barrier too, and tells every rank of any other's failure.
	return c.Agree(ctx, err)
}

// sumRounds fills values anew for each round, has sum all-reduce them, and checks the result.
func sumRounds(c *comm.Communicator, values []float32, sum func() error) (wrong error) {
	n := c.Size()
	for round := range rounds {
		for i := range values {
			values[i] = float32(i + round + c.Rank())
		}
		if err := sum(); err != nil {
			return err
		}
		// A rank with a wrong result goes on, since the others need it for their next round.
		for i, got := range values {
			if want := float32(n*(i+round) + n*(n-1)/2); got != want && wrong == nil {
				wrong = fmt.Errorf("round %d: element %d is %v, want %v", round, i, got, want)
			}
		}
	}
	return wrong
}
