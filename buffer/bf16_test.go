package buffer

import (
	"math"
	"testing"
)

func TestBF16KnownNumbers(t *testing.T) {
	for bits, want := range map[BF16]float32{0x3f80: 1, 0xc000: -2, 0x4049: 3.140625, 0x0001: 0x1p-133, 0x7f7f: 0x1.fep127} {
		if got := bits.Float32(); got != want {
			t.Errorf("%#04x is %g, want %g", bits, got, want)
		}
	}
}

// Every number, and what lies just below, at and just above the midpoint after it.
func TestBF16FromRoundsToNearestEven(t *testing.T) {
	const infinity = 0x7f80
	for _, sign := range []BF16{0, 0x8000} {
		for b := sign; b < sign+infinity; b++ {
			for dropped, want := range map[uint32]BF16{0: b, 0x7fff: b, 0x8000: b + b%2, 0x8001: b + 1} {
				x := math.Float32frombits(uint32(b)<<16 | dropped)
				if got := BF16From(x); got != want {
					t.Fatalf("BF16From(%x) = %#04x, want %#04x", x, got, want)
				}
			}
		}
		if got := BF16From((sign + infinity).Float32()); got != sign+infinity {
			t.Errorf("infinity became %#04x, want %#04x", got, sign+infinity)
		}
	}
}

func TestBF16FromKeepsNaN(t *testing.T) {
	for _, bits := range []uint32{0x7f800001, 0xff800001, 0x7fc00000, 0x7fffffff, 0xffffffff} {
		if got := BF16From(math.Float32frombits(bits)).Float32(); !math.IsNaN(float64(got)) {
			t.Errorf("the NaN %#x became %g", bits, got)
		}
	}
}
