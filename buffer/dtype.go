package buffer

import "strconv"

// DType is the type of a buffer's elements. The zero DType is invalid.
type DType uint8

// The element types.
const (
	Bool DType = iota + 1 // one byte, 0 or 1
	Int8
	Uint8
	Int16
	Uint16
	Int32
	Uint32
	Int64
	Uint64
	Float8E4M3 // OCP FP8 with no infinities, CUDA's __nv_fp8_e4m3
	Float8E5M2 // OCP FP8, CUDA's __nv_fp8_e5m2
	Float16    // IEEE 754 binary16
	BFloat16   // the upper half of a Float32
	Float32
	Float64
	Complex64
	Complex128
)

// sizes covers every uint8, so that Size needs no bounds check.
var sizes = [256]uint8{
	Bool: 1, Int8: 1, Uint8: 1, Int16: 2, Uint16: 2, Int32: 4, Uint32: 4, Int64: 8, Uint64: 8,
	Float8E4M3: 1, Float8E5M2: 1, Float16: 2, BFloat16: 2, Float32: 4, Float64: 8,
	Complex64: 8, Complex128: 16,
}

var names = [...]string{
	Bool: "bool", Int8: "int8", Uint8: "uint8", Int16: "int16", Uint16: "uint16",
	Int32: "int32", Uint32: "uint32", Int64: "int64", Uint64: "uint64",
	Float8E4M3: "float8e4m3", Float8E5M2: "float8e5m2", Float16: "float16", BFloat16: "bfloat16",
	Float32: "float32", Float64: "float64", Complex64: "complex64", Complex128: "complex128",
}

// Size returns the bytes of one element, or 0 for an invalid type.
func (t DType) Size() int { return int(sizes[t]) }

// String returns the type's name in lower case, or "DType(n)" for an invalid one.
func (t DType) String() string {
	if t.Size() == 0 {
		return "DType(" + strconv.Itoa(int(t)) + ")"
	}
	return names[t]
}
