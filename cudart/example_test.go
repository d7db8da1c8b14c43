//go:build cgo && linux

package cudart_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/cudart"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// Memory on a GPU is a Buffer like any other.
func Example() {
	ctx := context.Background()
	memory, err := cudart.Alloc(0, buffer.Float32, 4)
	check(err)
	defer memory.Close()
	onGPU, values := memory.Buffer(), []float32{1, 2, 3, 4}

	check(cudart.Copy(ctx, onGPU, buffer.Of(values)))
	check(cudart.BorrowStream(0, 0).Memset(onGPU.Slice(1, 3), 0))
	check(cudart.Copy(ctx, buffer.Of(values), onGPU))
	fmt.Println(onGPU, values)
	// Output: float32[4] on GPU 0 [1 0 0 4]
}

// The kernel is scale(float *data, float factor, unsigned n), as PTX text.
func ExampleKernel_Launch() {
	module, err := cudart.LoadModule(0, []byte(kernelsPTX))
	check(err)
	defer module.Close()
	scale, err := module.Kernel("scale")
	check(err)

	memory, err := cudart.AllocPinned(0, buffer.Float32, 3)
	check(err)
	defer memory.Close()
	values, err := buffer.Elements[float32](memory.Buffer())
	check(err)
	copy(values, []float32{1, 2, 3})

	stream := cudart.BorrowStream(0, 0)
	config := cudart.LaunchConfig{Grid: cudart.Dim{X: 1}, Block: cudart.Dim{X: 32}}
	data := cudart.Pointer(memory.Mapped())
	check(scale.Launch(stream, config, data, cudart.Value(float32(10)), cudart.Value(uint32(3))))
	check(stream.Synchronize(context.Background()))
	fmt.Println(values)

	fmt.Println(scale.Launch(stream, config, data, cudart.Value(10.0), cudart.Value(uint32(3))))
	// Output:
	// [10 20 30]
	// cudart: Launch: scale: argument 1 is a float of 8 bytes, want a float of 4 bytes: invalid argument
}

// A graph records work once, and replays it with one call.
func ExampleStream_Capture() {
	stream, err := cudart.NewStream(0, nil)
	check(err)
	defer stream.Close()
	memory, err := cudart.Alloc(0, buffer.Int32, 2)
	check(err)
	defer memory.Close()
	b := memory.Buffer()

	graph, err := stream.Capture(func() error {
		return errors.Join(stream.Fill(b.Slice(0, 1), 7), stream.Copy(b.Slice(1, 2), b.Slice(0, 1)))
	})
	check(err)
	defer graph.Close()

	ctx, values := context.Background(), make([]int32, 2)
	check(graph.Launch(stream))
	check(stream.Synchronize(ctx))
	check(cudart.Copy(ctx, buffer.Of(values), b))
	fmt.Println(values)
	// Output: [7 7]
}

// Mapping the same memory twice in a row makes a ring buffer that needs no wrapping.
func ExampleReserve() {
	granularity, err := cudart.PhysicalGranularity(0, 0)
	check(err)
	size := granularity.MinimumBytes
	memory, err := cudart.AllocPhysical(0, size, 0)
	check(err)
	defer memory.Close()
	ring, err := cudart.Reserve(0, 2*size, 0)
	check(err)
	defer ring.Close()
	check(ring.Map(0, memory))
	check(ring.Map(size, memory))
	check(ring.SetAccess(0, 2*size, 0))

	ctx, text := context.Background(), make([]byte, 4)
	check(cudart.Copy(ctx, ring.Buffer().Slice(size, size+4), buffer.Of([]byte("ring"))))
	check(cudart.Copy(ctx, buffer.Of(text), ring.Buffer().Slice(0, 4)))
	fmt.Println(string(text))
	// Output: ring
}
