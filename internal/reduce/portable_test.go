package reduce

import (
	"bytes"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/goccl/goccl/buffer"
)

// instrumented is set under the race detector.
var instrumented bool

// skipBulk skips long single-goroutine arithmetic, which the race detector only makes ten times slower.
func skipBulk(t *testing.T) {
	if instrumented || testing.Short() {
		t.Skip("bulk arithmetic runs without -race and -short")
	}
}

// compare reports the first element that differs.
func compare(t *testing.T, what string, p pair, got, want []byte, srcs [][]byte) {
	t.Helper()
	if bytes.Equal(got, want) {
		return
	}
	size := scalar(p.t).Size()
	for at := 0; ; at += size {
		if g, w := get(got[at:], size), get(want[at:], size); g != w {
			var codes []uint64
			for _, src := range srcs[:min(len(srcs), 10)] {
				codes = append(codes, get(src[at:], size))
			}
			t.Fatalf("%s, %v of %d sources: byte %d of %d is %#x, want %#x; from %#x",
				what, p, len(srcs), at, len(got), g, w, codes)
		}
	}
}

// checkAgainstReference holds both the portable code and Fold to the reference.
func checkAgainstReference(t *testing.T, p pair, srcs [][]byte) {
	t.Helper()
	want := reference(p, srcs)
	got := make([]byte, len(want))
	portable(p.t, p.op, got, srcs, 0)
	compare(t, "portable", p, got, want, srcs)
	clear(got)
	Fold(p.t, p.op, got, srcs)
	compare(t, "Fold", p, got, want, srcs)
}

func TestRandomSourcesMatchReference(t *testing.T) {
	skipBulk(t)
	rng := rand.New(rand.NewPCG(1, 2))
	for _, p := range pairs() {
		for _, count := range []int{2, 3, 4, 7} {
			checkAgainstReference(t, p, randomSources(rng, p.t, count, 4*block+3))
		}
		// More sources than an 8-bit count holds.
		for _, count := range []int{300, 1024} {
			checkAgainstReference(t, p, randomSources(rng, p.t, count, 32/p.t.Size()+1))
		}
	}
}

// Every two 8-bit codes meet, and every two edge codes of the wider types.
func TestAllPairsMatchReference(t *testing.T) {
	skipBulk(t)
	for _, p := range pairs() {
		size, codes := scalar(p.t).Size(), edgeCodes(scalar(p.t))
		if size == 1 {
			codes = nil
			for code := range uint64(256) {
				codes = append(codes, code)
			}
		}
		n := len(codes) * len(codes)
		srcs := [][]byte{make([]byte, n*size), make([]byte, n*size)}
		for i := range n {
			put(srcs[0][i*size:], size, codes[i/len(codes)])
			put(srcs[1][i*size:], size, codes[i%len(codes)])
		}
		checkAgainstReference(t, p, srcs)
	}
}

func TestDivideIntegers(t *testing.T) {
	checkDivision[int8](t)
	checkDivision[uint8](t)
	checkDivision[int16](t)
	checkDivision[uint16](t)
	checkDivision[int32](t)
	checkDivision[uint32](t)
	checkDivision[int64](t)
	checkDivision[uint64](t)
}

// checkDivision tries the numbers around each multiple of n that is near a limit of some type.
func checkDivision[T integer](t *testing.T) {
	for n := 2; n < 1<<20; n += 1 + n/300 {
		var sums []T
		for _, limit := range []int64{0, math.MaxInt8, math.MaxInt16, math.MaxInt32, math.MaxUint32, math.MaxInt64} {
			for _, x := range []int64{limit, limit / int64(n) * int64(n)} {
				sums = append(sums, T(x-1), T(x), T(x+1), T(-x-1), T(-x), T(-x+1))
			}
		}
		got := append([]T(nil), sums...)
		divideIntegers(got, n)
		for i, x := range sums {
			want := T(uint64(x) / uint64(n))
			if x < 0 {
				want = T(int64(x) / int64(n))
			}
			if got[i] != want {
				t.Fatalf("%T(%[1]d) / %d = %d, want %d", x, n, got[i], want)
			}
		}
	}
}

// Each number of the small formats, the midpoint above it, and the midpoint's neighbours.
func TestNarrowRoundsToNearestEven(t *testing.T) {
	for _, dtype := range []buffer.DType{buffer.Float8E4M3, buffer.Float8E5M2, buffer.Float16, buffer.BFloat16} {
		size, largest := dtype.Size(), largestCodes[dtype]
		for code := range largest + 1 {
			x := decode(dtype, code)
			gap := decode(dtype, min(code+1, largest)) - decode(dtype, min(code, largest-1))
			middle := float32(x + gap/2)
			values := []float32{float32(x), middle, -middle, math.Nextafter32(middle, 0), math.Nextafter32(middle, 2*middle)}
			got := make([]byte, len(values)*size)
			narrow(dtype, got, values)
			for i, value := range values {
				if g, want := get(got[i*size:], size), encode(dtype, float64(value)); g != want {
					t.Fatalf("%g as %v is %#x, want %#x", value, dtype, g, want)
				}
			}
		}
	}
}
