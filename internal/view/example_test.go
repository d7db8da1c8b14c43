package view_test

import (
	"fmt"

	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/internal/view"
)

func ExampleView() {
	v := view.View(buffer.Of([]uint8{10, 20, 30, 40})).Cut(1, 2)
	fmt.Printf("%d %v\n", v.Bytes(), buffer.Buffer(v))
	// Output: [20 30] uint8[2]
}
