// Allreduce sums a vector over all ranks.
//
//	goccl run -n 4 ./examples/allreduce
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
	ctx := context.Background()
	world, err := group.Init(ctx, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer world.Close()

	r := float32(world.Rank() + 1)
	values := []float32{r, 10 * r, 100 * r}
	if err := world.Global().AllReduceInPlace(ctx, buffer.Of(values), reduceop.Sum); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("rank %d of %d on %s: %v\n", world.Rank(), world.Size(), world.Global().Backend(), values)
}
