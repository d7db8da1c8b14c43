package comm_test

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
func onRanks(n int, fn func(context.Context, *comm.Communicator) (string, error)) {
	lines := make([]string, n)
	err := group.Run(context.Background(), n, &group.Options{Backend: "shm"}, func(ctx context.Context, world *group.Group) (err error) {
		lines[world.Rank()], err = fn(ctx, world.Global())
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	for rank, line := range lines {
		fmt.Printf("rank %d: %s\n", rank, line)
	}
}

func Example() {
	err := group.Run(context.Background(), 4, nil, func(ctx context.Context, world *group.Group) error {
		c := world.Global()
		grads := []float32{float32(c.Rank()), 10}
		if err := c.AllReduceInPlace(ctx, buffer.Of(grads), reduceop.Avg); err != nil {
			return err
		}
		if c.Rank() == 0 {
			fmt.Println(grads)
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [1.5 10]
}

func ExampleCommunicator_Broadcast() {
	onRanks(2, func(ctx context.Context, c *comm.Communicator) (string, error) {
		weights := make([]float64, 2)
		if c.Rank() == 1 {
			weights = []float64{0.5, 0.25}
		}
		err := c.Broadcast(ctx, buffer.Of(weights), 1)
		return fmt.Sprint(weights), err
	})
	// Output:
	// rank 0: [0.5 0.25]
	// rank 1: [0.5 0.25]
}

// Only the root needs a buffer to receive into.
func ExampleCommunicator_Gather() {
	onRanks(3, func(ctx context.Context, c *comm.Communicator) (string, error) {
		var all []int32
		if c.Rank() == 0 {
			all = make([]int32, c.Size())
		}
		err := c.Gather(ctx, buffer.Of([]int32{10 * int32(c.Rank())}), buffer.Of(all), 0)
		return fmt.Sprint(all), err
	})
	// Output:
	// rank 0: [0 10 20]
	// rank 1: []
	// rank 2: []
}

// Each rank reduces its own block in place, updates it, and shares it again.
func ExampleCommunicator_ReduceScatter() {
	onRanks(2, func(ctx context.Context, c *comm.Communicator) (string, error) {
		values := []float32{1, 2, 3, 4}
		own := values[2*c.Rank():][:2]
		if err := c.ReduceScatter(ctx, buffer.Of(values), buffer.Of(own), reduceop.Sum); err != nil {
			return "", err
		}
		own[0] = -own[0]
		err := c.AllGather(ctx, buffer.Of(own), buffer.Of(values))
		return fmt.Sprint(values), err
	})
	// Output:
	// rank 0: [-2 4 -6 8]
	// rank 1: [-2 4 -6 8]
}

func ExampleCommunicator_ReduceScatterInPlace() {
	onRanks(2, func(ctx context.Context, c *comm.Communicator) (string, error) {
		values := []int64{1, 2, 3, 4}
		err := c.ReduceScatterInPlace(ctx, buffer.Of(values), reduceop.Sum)
		return fmt.Sprint(values[:2]), err
	})
	// Output:
	// rank 0: [2 4]
	// rank 1: [6 8]
}

// The ranks first exchange the counts, and then the data.
func ExampleCommunicator_AllToAllV() {
	onRanks(2, func(ctx context.Context, c *comm.Communicator) (string, error) {
		tokens, sendCounts := []int32{1, 2, 3}, []int{1, 2}
		if c.Rank() == 1 {
			tokens, sendCounts = []int32{7}, []int{0, 1}
		}
		recvCounts := make([]int, 2)
		if err := c.AllToAll(ctx, buffer.Of(sendCounts), buffer.Of(recvCounts)); err != nil {
			return "", err
		}
		received := make([]int32, recvCounts[0]+recvCounts[1])
		err := c.AllToAllV(ctx, buffer.Of(tokens), sendCounts, buffer.Of(received), recvCounts)
		return fmt.Sprint(received), err
	})
	// Output:
	// rank 0: [1]
	// rank 1: [2 3 7]
}

func ExampleCommunicator_AllReduceCoalescedInPlace() {
	onRanks(2, func(ctx context.Context, c *comm.Communicator) (string, error) {
		loss, samples := []float32{0.25}, []int64{32, 1}
		err := c.AllReduceCoalescedInPlace(ctx, []buffer.Buffer{buffer.Of(loss), buffer.Of(samples)}, reduceop.Sum)
		return fmt.Sprint(loss, samples), err
	})
	// Output:
	// rank 0: [0.5] [64 2]
	// rank 1: [0.5] [64 2]
}

// A batch's sends and receives progress together, so a ring cannot deadlock.
func ExampleCommunicator_Start() {
	onRanks(3, func(ctx context.Context, c *comm.Communicator) (string, error) {
		next, previous := (c.Rank()+1)%c.Size(), (c.Rank()+c.Size()-1)%c.Size()
		out, in := []int{c.Rank()}, []int{-1}
		work, err := c.Start(ctx, new(comm.Batch).Send(buffer.Of(out), next).Recv(buffer.Of(in), previous))
		if err != nil {
			return "", err
		}
		// Compute here, on anything but out and in.
		err = work.Wait(ctx)
		return fmt.Sprint("heard from ", in[0]), err
	})
	// Output:
	// rank 0: heard from 2
	// rank 1: heard from 0
	// rank 2: heard from 1
}

func ExampleCommunicator_Agree() {
	onRanks(2, func(ctx context.Context, c *comm.Communicator) (string, error) {
		var saved error
		if c.Rank() == 1 {
			saved = errors.New("disk full")
		}
		var failed *comm.RankError
		if err := c.Agree(ctx, saved); !errors.As(err, &failed) {
			return "all saved", err
		}
		return fmt.Sprintf("rank %d says %v", failed.Rank, failed.Err), c.Barrier(ctx)
	})
	// Output:
	// rank 0: rank 1 says disk full
	// rank 1: rank 1 says disk full
}

// A call that all ranks refuse leaves the communicator usable.
func Example_badArgument() {
	onRanks(1, func(ctx context.Context, c *comm.Communicator) (string, error) {
		err := c.AllReduce(ctx, buffer.Of(make([]float32, 4)), buffer.Of(make([]float32, 3)), reduceop.Sum)
		return fmt.Sprint(errors.Is(err, comm.ErrArgument), "\n", err), c.Barrier(ctx)
	})
	// Output:
	// rank 0: true
	// comm: AllReduce: recv has 3 elements, want 4 (as many as send): invalid argument
}

// Ranks that make different calls all get an error, and the communicator is broken.
func Example_mismatch() {
	onRanks(2, func(ctx context.Context, c *comm.Communicator) (string, error) {
		values := make([]float32, 4+c.Rank())
		err := c.AllReduceInPlace(ctx, buffer.Of(values), reduceop.Sum)
		return fmt.Sprint(errors.Is(err, comm.ErrMismatch), errors.Is(c.Err(), comm.ErrMismatch)), nil
	})
	// Output:
	// rank 0: true true
	// rank 1: true true
}
