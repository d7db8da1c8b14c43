// Peerkernel launches a kernel of its own on other ranks' memory: each rank
// subtracts its left neighbour's values from its right neighbour's.
//
//	goccl run -n 4 ./examples/peerkernel
//
// Ranks share GPUs if there are too few. With none, a Go loop does the same on the host.
package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"log"

	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/cudart"
	"github.com/goccl/goccl/group"
	"github.com/goccl/goccl/symmem"
)

//go:embed difference.ptx
var ptx []byte

// Each rank's part of the region holds n values, and then n results.
const n = 1000

func main() {
	ctx := context.Background()
	world, err := group.Init(ctx, nil)
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(run(ctx, world), world.Close()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, world *group.Group) error {
	c, err := world.IntraNode(ctx)
	if err != nil {
		return err
	}
	var region *symmem.Region
	if gpus, _ := cudart.DeviceCount(); gpus > 0 {
		region, err = symmem.RendezvousOn(ctx, c, c.Rank()%gpus, buffer.Float32, 2*n)
	} else {
		region, err = symmem.Rendezvous(ctx, c, buffer.Float32, 2*n)
	}
	if err != nil {
		return err
	}
	defer region.Close()

	right, left := (c.Rank()+1)%c.Size(), (c.Rank()+c.Size()-1)%c.Size()
	a, errRight := region.Peer(right)
	b, errLeft := region.Peer(left)
	values, out := make([]float32, n), region.Local().Slice(n, 2*n)
	for i := range values {
		values[i] = float32(i * c.Rank())
	}
	// After the barrier, the neighbours' values are there to read.
	if err := errors.Join(errRight, errLeft, cudart.Copy(ctx, region.Local().Slice(0, n), buffer.Of(values)), region.Barrier(ctx)); err != nil {
		return err
	}
	if device, ok := out.Device(); ok {
		err = onGPU(ctx, device, out, a, b)
	} else {
		err = onHost(out, a, b)
	}
	if err = errors.Join(err, cudart.Copy(ctx, buffer.Of(values), out)); err != nil {
		return err
	}
	for i, got := range values {
		if want := float32(i * (right - left)); got != want {
			return fmt.Errorf("result %d is %v, want %v", i, got, want)
		}
	}
	fmt.Printf("ok: rank %d has %v from ranks %d and %d\n", c.Rank(), out, right, left)
	return nil
}

func onGPU(ctx context.Context, device int, out, a, b buffer.Buffer) error {
	module, err := cudart.LoadModule(device, ptx)
	if err != nil {
		return err
	}
	defer module.Close()
	difference, err := module.Kernel("difference")
	if err != nil {
		return err
	}
	const threads = 256
	stream := cudart.BorrowStream(device, 0)
	grid := cudart.LaunchConfig{Grid: cudart.Dim{X: (n + threads - 1) / threads}, Block: cudart.Dim{X: threads}}
	if err := difference.Launch(stream, grid, cudart.Pointer(out), cudart.Pointer(a), cudart.Pointer(b), cudart.Value(uint32(n))); err != nil {
		return err
	}
	return stream.Synchronize(ctx)
}

func onHost(out, a, b buffer.Buffer) (err error) {
	var slices [3][]float32
	for i, buf := range []buffer.Buffer{out, a, b} {
		if slices[i], err = buffer.Elements[float32](buf); err != nil {
			return err
		}
	}
	for i := range n {
		slices[0][i] = slices[1][i] - slices[2][i]
	}
	return nil
}
