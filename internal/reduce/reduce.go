// Package reduce combines arrays of host memory, element by element.
//
// Every CPU gives the same bits, whether it runs AVX2, AVX-512, NEON or plain Go:
//
//   - Sources are combined strictly in order. One source is copied unchanged.
//   - Integer sums and products wrap. Avg divides the wrapped sum by the number
//     of sources, and truncates toward zero.
//   - Any non-zero byte is a true Bool. Results are 0 or 1.
//   - 8- and 16-bit floats accumulate in float32, Avg's division included, and
//     are rounded once, to nearest even.
//   - Min and Max propagate NaN, and take -0 as less than +0.
//   - A NaN result has all its bits set, in every format.
//   - 8-bit floats saturate, like CUDA's __NV_SATFINITE conversion: a finite
//     result beyond the range becomes ±448 (E4M3) or ±57344 (E5M2). An infinite
//     one becomes ±448 in E4M3, but unlike in CUDA stays infinite in E5M2.
//     16-bit floats overflow to infinity.
//
// The functions neither allocate nor let their arguments escape. Their vector
// loops cannot be preempted, so callers pass about 1 MiB at most.
package reduce

import (
	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/reduceop"
)

// Sets of operators, one bit each.
const (
	linearOps  = 1<<reduceop.Sum | 1<<reduceop.Avg
	floatOps   = linearOps | 1<<reduceop.Product | 1<<reduceop.Min | 1<<reduceop.Max
	integerOps = floatOps | 1<<reduceop.BOr | 1<<reduceop.BAnd | 1<<reduceop.BXor
	boolOps    = integerOps &^ (1 << reduceop.Avg)
)

var operators = [256]uint16{
	buffer.Bool: boolOps,
	buffer.Int8: integerOps, buffer.Int16: integerOps, buffer.Int32: integerOps, buffer.Int64: integerOps,
	buffer.Uint8: integerOps, buffer.Uint16: integerOps, buffer.Uint32: integerOps, buffer.Uint64: integerOps,
	buffer.Float8E4M3: floatOps, buffer.Float8E5M2: floatOps, buffer.Float16: floatOps, buffer.BFloat16: floatOps,
	buffer.Float32: floatOps, buffer.Float64: floatOps,
	buffer.Complex64: linearOps, buffer.Complex128: linearOps,
}

// Valid reports whether op has a meaning for t. It takes any values.
func Valid(t buffer.DType, op reduceop.Op) bool { return operators[t]>>op&1 != 0 }

// Fold sets dst[i] = srcs[0][i] op srcs[1][i] op ..., for elements of type t.
//
// The pair must be [Valid], and dst a whole number of elements. There is at
// least one source, and each is at least as long as dst. Any alignment works.
// dst may be one of the sources, but must not overlap any in another way.
func Fold(t buffer.DType, op reduceop.Op, dst []byte, srcs [][]byte) {
	fold(t, op, dst, srcs, false)
}

// FoldStream is [Fold] with non-temporal stores, where the CPU has them. They
// are fenced before it returns. It pays when dst will not be read from cache.
func FoldStream(t buffer.DType, op reduceop.Op, dst []byte, srcs [][]byte) {
	fold(t, op, dst, srcs, true)
}

// CopyStream is copy with the stores of [FoldStream].
func CopyStream(dst, src []byte) { copyStream(dst, src) }

// Overwrite is copy for a dst that is in another core's cache, or in none.
// Between distant cores it takes half the time.
func Overwrite(dst, src []byte) { overwrite(dst, src) }

// foldPortably is a fold for which there is no vector code.
func foldPortably(t buffer.DType, op reduceop.Op, dst []byte, srcs [][]byte, stream bool) {
	switch {
	case len(srcs) > 1:
		portable(t, op, dst, srcs, 0)
	case stream:
		copyStream(dst, srcs[0][:len(dst)])
	default:
		copy(dst, srcs[0][:len(dst)])
	}
}
