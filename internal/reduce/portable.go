package reduce

import (
	"math"
	"math/bits"
	"unsafe"

	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/reduceop"
)

// block is how many elements are accumulated on the stack at a time. Nothing
// is stored until every source has been read, which lets dst be any of them.
const block = 64

// few is how many elements are added one by one faster than as a block. A loss
// or a count is often reduced alone.
const few = 4

type integer interface {
	int8 | uint8 | int16 | uint16 | int32 | uint32 | int64 | uint64
}

type float interface{ float32 | float64 }

// portable folds two or more sources, from their byte offset on, into all of dst.
func portable(t buffer.DType, op reduceop.Op, dst []byte, srcs [][]byte, offset int) {
	switch t {
	case buffer.Bool:
		foldBools(op, dst, srcs, offset)
	case buffer.Int8:
		foldIntegers[int8](op, dst, srcs, offset)
	case buffer.Uint8:
		foldIntegers[uint8](op, dst, srcs, offset)
	case buffer.Int16:
		foldIntegers[int16](op, dst, srcs, offset)
	case buffer.Uint16:
		foldIntegers[uint16](op, dst, srcs, offset)
	case buffer.Int32:
		foldIntegers[int32](op, dst, srcs, offset)
	case buffer.Uint32:
		foldIntegers[uint32](op, dst, srcs, offset)
	case buffer.Int64:
		foldIntegers[int64](op, dst, srcs, offset)
	case buffer.Uint64:
		foldIntegers[uint64](op, dst, srcs, offset)
	case buffer.Float8E4M3, buffer.Float8E5M2, buffer.Float16, buffer.BFloat16:
		foldSmallFloats(t, op, dst, srcs, offset)
	case buffer.Float32, buffer.Complex64:
		foldFloats[float32, uint32](op, dst, srcs, offset)
	case buffer.Float64, buffer.Complex128:
		foldFloats[float64, uint64](op, dst, srcs, offset)
	}
}

// elements returns b as a slice of T, which may be misaligned.
func elements[T integer | float](b []byte) []T {
	var zero T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/int(unsafe.Sizeof(zero)))
}

func foldBools(op reduceop.Op, dst []byte, srcs [][]byte, offset int) {
	for at := 0; at < len(dst); at += block {
		out := dst[at:min(at+block, len(dst))]
		var trues [block]int32
		for _, src := range srcs {
			for i, x := range src[offset+at:][:len(out)] {
				trues[i] += (int32(x) + 255) >> 8
			}
		}
		for i, n := range trues[:len(out)] {
			switch op {
			case reduceop.BXor:
				out[i] = byte(n & 1)
			case reduceop.Product, reduceop.Min, reduceop.BAnd:
				out[i] = byte(1 - min(int32(len(srcs))-n, 1))
			default:
				out[i] = byte(min(n, 1))
			}
		}
	}
}

func foldIntegers[T integer](op reduceop.Op, dst []byte, srcs [][]byte, offset int) {
	out := elements[T](dst)
	if len(out) <= few && op == reduceop.Sum {
		for i := range out {
			out[i] = sumAt[T](srcs, offset, i)
		}
		return
	}
	var stack [block]T
	for at := 0; at < len(out); at += block {
		acc := stack[:min(block, len(out)-at)]
		copy(acc, elements[T](srcs[0][offset:])[at:])
		for _, src := range srcs[1:] {
			combineIntegers(op, acc, elements[T](src[offset:])[at:])
		}
		if op == reduceop.Avg {
			divideIntegers(acc, len(srcs))
		}
		copy(out[at:], acc)
	}
}

func foldFloats[T float, Bits uint32 | uint64](op reduceop.Op, dst []byte, srcs [][]byte, offset int) {
	out := elements[Bits](dst)
	if len(out) <= few && (op == reduceop.Sum || op == reduceop.Avg) {
		for i := range out {
			x := sumAt[T](srcs, offset, i)
			if op == reduceop.Avg {
				x /= T(len(srcs))
			}
			out[i] = pinNaN[Bits](x)
		}
		return
	}
	var stack [block]T
	for at := 0; at < len(out); at += block {
		acc := stack[:min(block, len(out)-at)]
		copy(acc, elements[T](srcs[0][offset:])[at:])
		for _, src := range srcs[1:] {
			combine(op, acc, elements[T](src[offset:])[at:])
		}
		if op == reduceop.Avg {
			divideFloats(acc, len(srcs))
		}
		out := out[at:][:len(acc)]
		for i, x := range acc {
			out[i] = pinNaN[Bits](x)
		}
	}
}

// pinNaN returns the bits of x, all set for a NaN.
func pinNaN[Bits uint32 | uint64, T float](x T) Bits {
	if x != x {
		return ^Bits(0)
	}
	return *(*Bits)(unsafe.Pointer(&x))
}

// sumAt adds element i, counted from a byte offset, of every source.
func sumAt[T integer | float](srcs [][]byte, offset, i int) (sum T) {
	size := int(unsafe.Sizeof(sum))
	offset += i * size
	sum = *(*T)(unsafe.Pointer(&srcs[0][offset : offset+size][0]))
	for _, src := range srcs[1:] {
		sum += *(*T)(unsafe.Pointer(&src[offset : offset+size][0]))
	}
	return sum
}

func foldSmallFloats(t buffer.DType, op reduceop.Op, dst []byte, srcs [][]byte, offset int) {
	var stack, next [block]float32
	size := t.Size()
	for at := 0; at < len(dst); at += block * size {
		acc := stack[:min(block, (len(dst)-at)>>(size-1))]
		widen(t, acc, srcs[0][offset+at:])
		for _, src := range srcs[1:] {
			widen(t, next[:len(acc)], src[offset+at:])
			combine(op, acc, next[:])
		}
		if op == reduceop.Avg {
			divideFloats(acc, len(srcs))
		}
		narrow(t, dst[at:], acc)
	}
}

// combine sets acc[i] = acc[i] op src[i]. For Avg it adds.
func combine[T integer | float](op reduceop.Op, acc, src []T) {
	src = src[:len(acc)]
	switch op {
	case reduceop.Product:
		for i, x := range src {
			acc[i] *= x
		}
	case reduceop.Min:
		for i, x := range src {
			acc[i] = min(acc[i], x)
		}
	case reduceop.Max:
		for i, x := range src {
			acc[i] = max(acc[i], x)
		}
	default:
		for i, x := range src {
			acc[i] += x
		}
	}
}

// combineIntegers is combine with the bitwise operators.
func combineIntegers[T integer](op reduceop.Op, acc, src []T) {
	src = src[:len(acc)]
	switch op {
	case reduceop.BOr:
		for i, x := range src {
			acc[i] |= x
		}
	case reduceop.BAnd:
		for i, x := range src {
			acc[i] &= x
		}
	case reduceop.BXor:
		for i, x := range src {
			acc[i] ^= x
		}
	default:
		combine(op, acc, src)
	}
}

// divideIntegers divides by n, at least 2, which may not fit in a T.
func divideIntegers[T integer](acc []T, n int) {
	signed := ^T(0) < 0
	switch {
	case n&(n-1) == 0:
		shift := bits.TrailingZeros(uint(n)) & 63
		for i, x := range acc {
			if signed {
				acc[i] = T((int64(x) + int64(x)>>63&int64(n-1)) >> shift)
			} else {
				acc[i] = T(uint64(x) >> shift)
			}
		}
	case unsafe.Sizeof(acc[0]) <= 4:
		// A 64-bit reciprocal, rounded up, gives the exact quotient of 32-bit numbers.
		reciprocal := math.MaxUint64/uint64(n) + 1
		for i, x := range acc {
			sign := int64(x) >> 63
			quotient, _ := bits.Mul64(uint64(int64(x)^sign-sign), reciprocal)
			acc[i] = T(int64(quotient) ^ sign - sign)
		}
	case signed:
		for i, x := range acc {
			acc[i] = T(int64(x) / int64(n))
		}
	default:
		for i, x := range acc {
			acc[i] = T(uint64(x) / uint64(n))
		}
	}
}

func divideFloats[T float](acc []T, n int) {
	for i := range acc {
		acc[i] /= T(n)
	}
}
