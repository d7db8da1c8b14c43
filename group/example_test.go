package group_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/comm"
	"github.com/goccl/goccl/group"
	"github.com/goccl/goccl/reduceop"
)

// onRanks runs fn on n goroutine ranks, and prints what each returns.
func onRanks(n int, opts *group.Options, fn func(context.Context, *group.Group) (string, error)) {
	lines := make([]string, n)
	err := group.Run(context.Background(), n, opts, func(ctx context.Context, world *group.Group) (err error) {
		lines[world.Rank()], err = fn(ctx, world)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	for rank, line := range lines {
		fmt.Printf("rank %d: %s\n", rank, line)
	}
}

// With no launcher, the program is a world of one.
func ExampleInit() {
	ctx := context.Background()
	world, err := group.Init(ctx, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer world.Close()
	grads := []float32{1, 2, 3}
	err = world.Global().AllReduceInPlace(ctx, buffer.Of(grads), reduceop.Avg)
	fmt.Println(world.Rank(), world.Size(), grads, err)
	// Output: 0 1 [1 2 3] <nil>
}

func ExampleRun() {
	err := group.Run(context.Background(), 4, nil, func(ctx context.Context, world *group.Group) error {
		sum := []int{world.Rank()}
		err := world.Global().ReduceInPlace(ctx, buffer.Of(sum), 0, reduceop.Sum)
		if world.Rank() == 0 {
			fmt.Println(sum)
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [6]
}

// A rank outside the group can run the same code: its calls do nothing.
func ExampleGroup_New() {
	onRanks(3, nil, func(ctx context.Context, world *group.Group) (string, error) {
		ends, err := world.New(ctx, []int{0, 2})
		if err != nil {
			return "", err
		}
		defer ends.Close()
		x := []int{10 + world.Rank()}
		err = ends.Global().AllReduceInPlace(ctx, buffer.Of(x), reduceop.Sum)
		return fmt.Sprint(ends.Rank(), x), err
	})
	// Output:
	// rank 0: 0 [22]
	// rank 1: -1 [11]
	// rank 2: 1 [22]
}

func ExampleGroup_Split() {
	onRanks(4, nil, func(ctx context.Context, world *group.Group) (string, error) {
		half, err := world.Split(ctx, world.Rank()%2, -world.Rank())
		if err != nil {
			return "", err
		}
		return fmt.Sprint(half.Rank(), " of ", half.Ranks()), half.Close()
	})
	// Output:
	// rank 0: 1 of [2 0]
	// rank 1: 1 of [3 1]
	// rank 2: 0 of [2 0]
	// rank 3: 0 of [3 1]
}

// An all-reduce in three steps, with one rank of each node on the network.
func ExampleGroup_InterNode() {
	onRanks(3, &group.Options{NodeSizes: []int{2, 1}}, func(ctx context.Context, world *group.Group) (string, error) {
		within, err := world.IntraNode(ctx)
		if err != nil {
			return "", err
		}
		across, err := world.InterNode(ctx)
		if err != nil {
			return "", err
		}
		x := []int{1 << world.Rank()}
		if err := within.ReduceInPlace(ctx, buffer.Of(x), 0, reduceop.Sum); err != nil {
			return "", err
		}
		if err := across.AllReduceInPlace(ctx, buffer.Of(x), reduceop.Sum); err != nil {
			return "", err
		}
		err = within.Broadcast(ctx, buffer.Of(x), 0)
		return fmt.Sprint(x, " leader: ", across.Member()), err
	})
	// Output:
	// rank 0: [7] leader: true
	// rank 1: [7] leader: false
	// rank 2: [7] leader: true
}

func ExampleMesh() {
	onRanks(4, nil, func(ctx context.Context, world *group.Group) (string, error) {
		mesh, err := world.Mesh(group.Dim{Name: "data", Size: 2}, group.Dim{Name: "tensor", Size: 2})
		if err != nil {
			return "", err
		}
		shard, err := mesh.Rank("tensor")
		if err != nil {
			return "", err
		}
		replicas, err := mesh.Group(ctx, "data")
		if err != nil {
			return "", err
		}
		return fmt.Sprint("shard ", shard, " is on ", replicas.Ranks()), replicas.Close()
	})
	// Output:
	// rank 0: shard 0 is on [0 2]
	// rank 1: shard 1 is on [1 3]
	// rank 2: shard 0 is on [0 2]
	// rank 3: shard 1 is on [1 3]
}

// Rank 0 leaves, and the others go on without it.
func ExampleGroup_Shrink() {
	onRanks(3, nil, func(ctx context.Context, world *group.Group) (string, error) {
		if world.Rank() == 0 {
			return "left", nil
		}
		if err := world.Global().Barrier(ctx); !errors.Is(err, comm.ErrPeerLost) {
			return "lost nobody", err
		}
		survivors, err := world.Shrink(ctx)
		if err != nil {
			return "", err
		}
		defer survivors.Close()
		return fmt.Sprint(survivors.Rank(), " of ", survivors.Ranks()), survivors.Global().Barrier(ctx)
	})
	// Output:
	// rank 0: left
	// rank 1: 0 of [1 2]
	// rank 2: 1 of [1 2]
}
