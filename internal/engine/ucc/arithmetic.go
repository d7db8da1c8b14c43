package ucc

import (
	"slices"
	"unsafe"

	"github.com/goccl/goccl/buffer"
	raw "github.com/goccl/goccl/internal/bind/ucc"
	"github.com/goccl/goccl/internal/reduce"
	"github.com/goccl/goccl/internal/view"
	"github.com/goccl/goccl/reduceop"
)

// arithmetic is how UCC is to see some memory.
type arithmetic struct {
	datatype uint64
	unit     int // its size
	op       int32
}

var bytes = arithmetic{datatype: raw.Uint8, unit: 1}

func (a arithmetic) buffer(v view.View) raw.Buffer {
	return raw.Buffer{Buffer: v.Addr(), Count: uint64(v.Size() / a.unit), Datatype: a.datatype, MemType: raw.HostMemory}
}

var (
	integers = map[buffer.DType]uint64{
		buffer.Int8: raw.Int8, buffer.Int16: raw.Int16, buffer.Int32: raw.Int32, buffer.Int64: raw.Int64,
		buffer.Uint8: raw.Uint8, buffer.Uint16: raw.Uint16, buffer.Uint32: raw.Uint32, buffer.Uint64: raw.Uint64,
	}
	integerOps = map[reduceop.Op]int32{
		reduceop.Sum: raw.Sum, reduceop.Product: raw.Prod, reduceop.Min: raw.Min, reduceop.Max: raw.Max,
		reduceop.BAnd: raw.BAnd, reduceop.BOr: raw.BOr, reduceop.BXor: raw.BXor,
	}
)

// arithmeticOf reports whether UCC reduces a pair, and how. Its Min and Max drop
// NaN, its 16-bit floats are wrong or truncated, and its Avg multiplies by a
// rounded 1/n, so we ask it for the sum and divide.
func arithmeticOf(t buffer.DType, op reduceop.Op) (arithmetic, bool) {
	var float arithmetic
	switch t {
	case buffer.Float32, buffer.Complex64:
		float = arithmetic{raw.Float32, 4, raw.Sum}
	case buffer.Float64, buffer.Complex128:
		float = arithmetic{raw.Float64, 8, raw.Sum}
	default:
		datatype, isInteger := integers[t]
		code, isKnown := integerOps[op]
		return arithmetic{datatype, t.Size(), code}, isInteger && isKnown
	}
	if op == reduceop.Product && t.Size() == float.unit {
		float.op = raw.Prod
		return float, true
	}
	return float, op == reduceop.Sum || op == reduceop.Avg
}

// average divides sums of floats by the number of ranks.
func average(t buffer.DType, sums view.View, ranks int) {
	if t == buffer.Float32 || t == buffer.Complex64 {
		divide[float32](buffer.Float32, sums, ranks)
	} else {
		divide[float64](buffer.Float64, sums, ranks)
	}
}

func divide[T float32 | float64](t buffer.DType, sums view.View, by int) {
	if by&(by-1) != 0 {
		values := unsafe.Slice((*T)(sums.Pointer()), sums.Size()/t.Size())
		for i := range values {
			values[i] /= T(by)
		}
		return
	}
	// A power of two has an exact inverse, and for products there is vector code.
	var inverses [512]T
	for i := range min(len(inverses), sums.Size()/t.Size()) {
		inverses[i] = 1 / T(by)
	}
	factors := unsafe.Slice((*byte)(unsafe.Pointer(&inverses)), unsafe.Sizeof(inverses))
	for part := range slices.Chunk(sums.Bytes(), len(factors)) {
		reduce.Fold(t, reduceop.Product, part, [][]byte{part, factors})
	}
}
