//go:build cgo && linux

package nccl_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/cudart"
	"github.com/goccl/goccl/nccl"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// One goroutine averages a vector over all the GPUs of its process.
func Example() {
	ctx := context.Background()
	comms, err := nccl.InitAll(ctx)
	check(err)

	grads := make([]buffer.Buffer, len(comms))
	for i, c := range comms {
		memory, err := cudart.Alloc(c.Device(), buffer.Float32, 2)
		check(err)
		defer memory.Close()
		grads[i] = memory.Buffer()
		check(cudart.Copy(ctx, grads[i], buffer.Of([]float32{1, 2})))
	}

	check(nccl.Group(func() error {
		for i, c := range comms {
			if err := c.AllReduce(grads[i], grads[i], nccl.Avg, cudart.BorrowStream(c.Device(), 0)); err != nil {
				return err
			}
		}
		return nil
	}))
	for _, c := range comms {
		check(c.Wait(ctx, cudart.BorrowStream(c.Device(), 0)))
	}

	mean := make([]float32, 2)
	check(cudart.Copy(ctx, buffer.Of(mean), grads[0]))
	fmt.Printf("%.2f\n", mean)
	for _, c := range comms {
		check(c.Close())
	}
	// Output: [1.00 2.00]
}

// A non-blocking communicator lives on one thread, and can be aborted when a peer fails.
func ExampleInitRank() {
	const device, rank, size = 0, 0, 1 // from the launcher
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	id, err := nccl.NewUniqueID() // on one rank, which sends it to the others
	check(err)
	memory, err := cudart.Alloc(device, buffer.Int32, 2)
	check(err)
	defer memory.Close()
	b, stream := memory.Buffer(), cudart.BorrowStream(device, 0)
	check(stream.Fill(b, 7))

	check(cudart.Device(device).Do(func() error {
		c, err := nccl.InitRank(ctx, device, size, id, rank, &nccl.Config{NonBlocking: true})
		if err != nil {
			return err
		}
		err = c.AllReduce(b, b, nccl.Sum, stream)
		if err == nil || errors.Is(err, nccl.ErrInProgress) {
			err = c.Wait(ctx, stream)
		}
		if err == nil {
			err = c.Finalize(ctx)
		}
		if err != nil {
			return errors.Join(err, nccl.Abort(c))
		}
		return c.Close()
	}))

	sum := make([]int32, 2)
	check(cudart.Copy(ctx, buffer.Of(sum), b))
	fmt.Println(sum)
	// Output: [7 7]
}

// Every rank passes its number to the next. Outside a Group, the first Send would wait for ever.
func ExampleGroup() {
	ctx := context.Background()
	comms, err := nccl.InitAll(ctx)
	check(err)
	n := len(comms)
	pairs := make([]buffer.Buffer, n) // what a rank sends, and what it receives
	for rank, c := range comms {
		memory, err := cudart.Alloc(c.Device(), buffer.Int32, 2)
		check(err)
		defer memory.Close()
		pairs[rank] = memory.Buffer()
		check(cudart.Copy(ctx, pairs[rank], buffer.Of([]int32{int32(rank), -1})))
	}

	check(nccl.Group(func() (err error) {
		for rank, c := range comms {
			stream := cudart.BorrowStream(c.Device(), 0)
			err = errors.Join(err,
				c.Send(pairs[rank].Slice(0, 1), (rank+1)%n, stream),
				c.Recv(pairs[rank].Slice(1, 2), (rank+n-1)%n, stream))
		}
		return err
	}))
	for _, c := range comms {
		check(c.Wait(ctx, cudart.BorrowStream(c.Device(), 0)))
	}

	pair := make([]int32, 2)
	check(cudart.Copy(ctx, buffer.Of(pair), pairs[1%n]))
	fmt.Println("the rank after 0 received", pair[1])
	for _, c := range comms {
		check(c.Close())
	}
	// Output: the rank after 0 received 0
}
