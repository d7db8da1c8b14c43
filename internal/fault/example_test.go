package fault_test

import (
	"errors"
	"fmt"

	"github.com/goccl/goccl/internal/fault"
)

func ExampleArgument() {
	err := fault.Argument("recv has %d elements, want %d", 6, 8)
	fmt.Println(err)
	fmt.Println(errors.Is(err, fault.ErrArgument))
	// Output:
	// recv has 6 elements, want 8: invalid argument
	// true
}

func ExampleRanks() {
	fmt.Println("waiting for", fault.Ranks([]int{7, 0, 1, 2, 3}))
	// Output: waiting for ranks 0-3, 7
}
