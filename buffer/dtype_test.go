package buffer

import (
	"fmt"
	"testing"
)

func TestDTypeNamesAndSizes(t *testing.T) {
	type facts struct {
		name string
		size int
	}
	known := map[DType]facts{
		Bool: {"bool", 1}, Int8: {"int8", 1}, Uint8: {"uint8", 1}, Int16: {"int16", 2}, Uint16: {"uint16", 2},
		Int32: {"int32", 4}, Uint32: {"uint32", 4}, Int64: {"int64", 8}, Uint64: {"uint64", 8},
		Float8E4M3: {"float8e4m3", 1}, Float8E5M2: {"float8e5m2", 1}, Float16: {"float16", 2}, BFloat16: {"bfloat16", 2},
		Float32: {"float32", 4}, Float64: {"float64", 8}, Complex64: {"complex64", 8}, Complex128: {"complex128", 16},
	}
	if _, ok := known[0]; ok {
		t.Error("the zero DType is a type, want it invalid")
	}
	for number := range 256 {
		dtype := DType(number)
		want, ok := known[dtype]
		if !ok {
			want.name = fmt.Sprintf("DType(%d)", number)
		}
		if got := (facts{dtype.String(), dtype.Size()}); got != want {
			t.Errorf("type %d is %v, want %v", number, got, want)
		}
	}
}
