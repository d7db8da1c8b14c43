package symmem_test

import (
	"context"
	"fmt"
	"log"

	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/group"
	"github.com/goccl/goccl/reduceop"
	"github.com/goccl/goccl/symmem"
)

// The shm backend keeps these examples on the host, also where there are GPUs.
var onHost = &group.Options{Backend: "shm"}

// Collectives on a region read the other ranks' elements where they are.
func Example() {
	err := group.Run(context.Background(), 4, onHost, func(ctx context.Context, world *group.Group) error {
		region, err := symmem.Rendezvous(ctx, world.Global(), buffer.Float32, 1024)
		if err != nil {
			return err
		}
		defer region.Close()
		values, err := buffer.Elements[float32](region.Local())
		if err != nil {
			return err
		}
		values[0] = float32(world.Rank() + 1)
		err = world.Global().AllReduceInPlace(ctx, region.Local(), reduceop.Sum)
		if world.Rank() == 0 {
			fmt.Println(values[:3])
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [10 0 0]
}

// Rank 0 writes into rank 1's memory, and tells it so.
func ExampleRegion_PutSignal() {
	err := group.Run(context.Background(), 2, onHost, func(ctx context.Context, world *group.Group) error {
		region, err := symmem.Rendezvous(ctx, world.Global(), buffer.Uint8, 5)
		if err != nil {
			return err
		}
		defer region.Close()
		inbox, err := region.Peer(1)
		if err != nil {
			return err
		}
		text, err := buffer.Elements[byte](inbox)
		if err != nil {
			return err
		}
		const channel = 0
		if region.Rank() == 0 {
			copy(text, "hello")
			return region.PutSignal(ctx, 1, channel)
		}
		if err := region.WaitSignal(ctx, 0, channel); err != nil {
			return err
		}
		fmt.Printf("%s\n", text)
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: hello
}
