// Symmem all-reduces a symmetric region by each algorithm, and prints the times.
//
//	goccl run -n 4 ./examples/symmem
//
// The region is on the GPUs, which ranks share if there are too few, or else on the host.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"time"

	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/comm"
	"github.com/goccl/goccl/cudart"
	"github.com/goccl/goccl/group"
	"github.com/goccl/goccl/reduceop"
	"github.com/goccl/goccl/symmem"
)

const largest, calls = 1 << 14, 3

func main() {
	ctx := context.Background()
	world, err := group.Init(ctx, nil)
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(run(ctx, world, os.Stdout), world.Close()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, world *group.Group, out io.Writer) error {
	c, err := world.IntraNode(ctx)
	if err != nil {
		return err
	}
	region, err := rendezvous(ctx, c)
	if err != nil {
		return err
	}
	defer region.Close()
	if world.Rank() != 0 {
		out = io.Discard
	}
	for _, n := range []int{1 << 8, largest} {
		data := region.Local().Slice(0, n)
		for _, algorithm := range []comm.Algorithm{comm.Auto, comm.OneShot, comm.TwoShot, comm.Multimem, comm.Library} {
			switch best, err := measure(ctx, c.WithAlgorithm(algorithm), data); {
			case errors.Is(err, errors.ErrUnsupported):
				fmt.Fprintf(out, "%v, %v: not available\n", data, algorithm)
			case err != nil:
				return err
			default:
				fmt.Fprintf(out, "%v, %v: %v\n", data, algorithm, best)
			}
		}
	}
	fmt.Fprintf(out, "ok: %d ranks on %s\n", c.Size(), c.Backend())
	return nil
}

func rendezvous(ctx context.Context, c *comm.Communicator) (*symmem.Region, error) {
	if gpus, _ := cudart.DeviceCount(); gpus > 0 && c.Backend() != "nccl" {
		return symmem.RendezvousOn(ctx, c, c.Rank()%gpus, buffer.Float32, largest)
	}
	return symmem.Rendezvous(ctx, c, buffer.Float32, largest)
}

// measure returns the time of the quickest of a few all-reduces, and checks each.
func measure(ctx context.Context, c *comm.Communicator, data buffer.Buffer) (time.Duration, error) {
	mine, want, got := make([]float32, data.Len()), make([]float32, data.Len()), make([]float32, data.Len())
	for i := range mine {
		mine[i], want[i] = float32(i%100*(c.Rank()+1)), float32(i%100*c.Size()*(c.Size()+1)/2)
	}
	best := time.Hour
	for range calls {
		if err := errors.Join(cudart.Copy(ctx, data, buffer.Of(mine)), c.Barrier(ctx)); err != nil {
			return 0, err
		}
		start := time.Now()
		if err := c.AllReduceInPlace(ctx, data, reduceop.Sum); err != nil {
			return 0, err
		}
		best = min(best, time.Since(start))
		if err := cudart.Copy(ctx, buffer.Of(got), data); err != nil {
			return 0, err
		}
		if !slices.Equal(got, want) {
			return 0, fmt.Errorf("the sum starts with %v, want %v", got[:4], want[:4])
		}
	}
	return best, nil
}
