package reduceop

import (
	"fmt"
	"testing"
)

func TestNumbersAndNames(t *testing.T) {
	// The numbers are Bagua's.
	names := map[int]string{0: "Sum", 1: "Product", 2: "Min", 3: "Max", 7: "BOr", 8: "BAnd", 9: "BXor", 10: "Avg"}
	for number := range 256 {
		want, ok := names[number]
		if !ok {
			want = fmt.Sprintf("Op(%d)", number)
		}
		if got := Op(number).String(); got != want {
			t.Errorf("operator %d is %q, want %q", number, got, want)
		}
	}
}
