// Resilient loses a rank part-way, and finishes with the others.
//
//	goccl run -n 4 -keep-going ./examples/resilient
//
// Rank 0 exits in the third step without a word. The others shrink the group and go on.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"

	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/comm"
	"github.com/goccl/goccl/group"
	"github.com/goccl/goccl/reduceop"
)

const steps = 5

var code = flag.Int("code", 0, "the exit code of the rank that goes")

func main() {
	flag.Parse()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	g, err := group.Init(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { g.Close() }()
	me := g.Rank()

	for step := 1; step <= steps; {
		if me == 0 && step == 3 && g.Size() > 1 {
			os.Exit(*code)
		}
		if step, err = train(ctx, g, step); errors.Is(err, comm.ErrPeerLost) {
			fmt.Println(err)
			var survivors *group.Group
			if survivors, err = g.Shrink(ctx); err == nil {
				g.Close()
				g = survivors
			}
		}
		if err != nil {
			return err
		}
	}
	fmt.Printf("rank %d finished %d steps with ranks %v\n", me, steps, g.Ranks())
	return nil
}

// train takes one step, and returns the next. A call that fails on one rank may
// have succeeded on another, so the ranks first agree on the earliest step.
func train(ctx context.Context, g *group.Group, step int) (int, error) {
	earliest := []int{step}
	if err := g.Global().AllReduceInPlace(ctx, buffer.Of(earliest), reduceop.Min); err != nil {
		return step, err
	}
	step = earliest[0]
	sum := []int{step * (g.Ranks()[g.Rank()] + 1)}
	if err := g.Global().AllReduceInPlace(ctx, buffer.Of(sum), reduceop.Sum); err != nil {
		return step, err
	}
	want := 0
	for _, rank := range g.Ranks() {
		want += step * (rank + 1)
	}
	if sum[0] != want {
		return step, fmt.Errorf("step %d: the sum is %d, want %d", step, sum[0], want)
	}
	return step + 1, nil
}
