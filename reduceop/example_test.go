package reduceop_test

import (
	"context"
	"fmt"
	"log"

	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/group"
	"github.com/goccl/goccl/reduceop"
)

// Three ranks hold 3, 6 and 7.
func Example() {
	err := group.Run(context.Background(), 3, &group.Options{Backend: "shm"}, func(ctx context.Context, world *group.Group) error {
		own, result := []int{3, 6, 7}[world.Rank():][:1], []int{0}
		for _, op := range []reduceop.Op{reduceop.Sum, reduceop.Avg, reduceop.Max, reduceop.BAnd} {
			if err := world.Global().AllReduce(ctx, buffer.Of(own), buffer.Of(result), op); err != nil {
				return err
			}
			if world.Rank() == 0 {
				fmt.Println(op, result[0])
			}
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// Sum 16
	// Avg 5
	// Max 7
	// BAnd 2
}

func ExampleOp_String() {
	fmt.Println(reduceop.Sum, reduceop.Avg, reduceop.Op(4))
	// Output: Sum Avg Op(4)
}
