package buffer_test

import (
	"fmt"
	"log"

	"github.com/goccl/goccl/buffer"
)

func ExampleOf() {
	grads := []float32{1, 2, 3}
	b := buffer.Of(grads)
	fmt.Println(b.Len(), b.DType())
	// Output: 3 float32
}

func ExampleOnDevice() {
	const addr = 0x7f000000 // from whatever allocated the tensor
	fmt.Println(buffer.OnDevice(1, addr, buffer.BFloat16, 4096))
	// Output: bfloat16[4096] on GPU 1
}

func ExampleElements() {
	counts := []int64{10, 20, 30, 40}
	middle, err := buffer.Elements[int64](buffer.Of(counts).Slice(1, 3))
	if err != nil {
		log.Fatal(err)
	}
	middle[0]++
	fmt.Println(middle, counts)
	// Output: [21 30] [10 21 30 40]
}

func ExampleBuffer_Slice() {
	b := buffer.Of(make([]float32, 8))
	fmt.Println(b.Slice(2, 6))
	fmt.Println(b.Slice(2, 9))
	// Output:
	// float32[4]
	// invalid buffer (buffer: Slice(2, 9) is out of range, want 0 <= from <= to <= 8: invalid argument)
}

// Go has no 8-bit float, so such data is held as bytes.
func ExampleBuffer_As() {
	b, err := buffer.Of([]byte{0x38, 0x40}).As(buffer.Float8E4M3)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(b)
	// Output: float8e4m3[2]
}

func ExampleBF16From() {
	fmt.Println(buffer.BF16From(3.14159).Float32())
	// Output: 3.140625
}
