package reduceop_test

import (
	"fmt"

	"github.com/goccl/goccl/reduceop"
)

func ExampleOp_String() {
	fmt.Println(reduceop.Sum, reduceop.Avg, reduceop.Op(4))
	// Output: Sum Avg Op(4)
}
