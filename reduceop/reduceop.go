// Package reduceop names the operators that reductions combine elements with.
//
// Integers take every operator. Floats take all but the bitwise ones, and
// complex numbers take Sum and Avg. Bool takes all but Avg: Sum and Max mean
// "or", Product and Min mean "and".
//
// Package comm says in which order, and how precisely, floats are combined.
package reduceop

import "strconv"

// Op is a reduction operator. The numbers are Bagua's, and differ from NCCL's.
type Op uint8

// The operators.
const (
	Sum     Op = 0  // integers wrap
	Product Op = 1  // integers wrap
	Min     Op = 2  // NaN propagates, except on NCCL
	Max     Op = 3  // NaN propagates, except on NCCL
	BOr     Op = 7  // bitwise or
	BAnd    Op = 8  // bitwise and
	BXor    Op = 9  // bitwise exclusive or
	Avg     Op = 10 // Sum divided by the number of ranks; integers truncate toward zero
)

var names = [...]string{
	Sum: "Sum", Product: "Product", Min: "Min", Max: "Max",
	BOr: "BOr", BAnd: "BAnd", BXor: "BXor", Avg: "Avg",
}

// String returns the operator's name in Go, or "Op(n)" for an unknown one.
func (op Op) String() string {
	if int(op) < len(names) && names[op] != "" {
		return names[op]
	}
	return "Op(" + strconv.Itoa(int(op)) + ")"
}
