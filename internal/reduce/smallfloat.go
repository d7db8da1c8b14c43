package reduce

import (
	"math"

	"github.com/x448/float16"

	"github.com/goccl/goccl/buffer"
)

// float8 describes one of the OCP 8-bit formats.
type float8 struct {
	fraction uint32 // bits after the binary point
	bias     uint32
	largest  uint32 // the code of the largest finite number
	infinity uint32 // the code that an infinite result gets
}

var (
	e4m3 = float8{fraction: 3, bias: 7, largest: 0x7e, infinity: 0x7e}
	e5m2 = float8{fraction: 2, bias: 15, largest: 0x7b, infinity: 0x7c}

	e4m3Values, e5m2Values = e4m3.values(), e5m2.values()
)

// values returns the number that each code stands for.
func (f float8) values() (table [256]float32) {
	for code := range uint32(128) {
		exponent, fraction := code>>f.fraction, code&(1<<f.fraction-1)
		x := math.Ldexp(float64(min(exponent, 1)<<f.fraction|fraction), int(max(exponent, 1))-int(f.bias+f.fraction))
		switch {
		case code > f.infinity:
			x = math.NaN()
		case code > f.largest:
			x = math.Inf(1)
		}
		table[code], table[code|0x80] = float32(x), float32(-x)
	}
	return table
}

// round stores the code nearest to each of acc, ties to even.
func (f float8) round(dst []byte, acc []float32) {
	const infinity = 0x7f800000
	dropped := (23 - f.fraction) & 31
	smallestNormal := (128 - f.bias) << 23
	// The last bit of this number is worth one subnormal step, so adding it rounds to one.
	magic := smallestNormal + dropped<<23
	dst = dst[:len(acc)]
	for i, x := range acc {
		bits := math.Float32bits(x)
		abs := bits &^ (1 << 31)
		var code uint32
		switch {
		case abs < smallestNormal:
			code = math.Float32bits(math.Float32frombits(abs)+math.Float32frombits(magic)) - magic
		case abs < infinity:
			abs -= (127 - f.bias) << 23
			code = min((abs+(1<<dropped>>1-1)+abs>>dropped&1)>>dropped, f.largest)
		case abs == infinity:
			code = f.infinity
		default:
			code = 0xff
		}
		dst[i] = byte(code | bits>>24&0x80)
	}
}

// widen fills acc from the 8- or 16-bit floats in src.
func widen(t buffer.DType, acc []float32, src []byte) {
	switch t {
	case buffer.Float8E4M3:
		for i, x := range src[:len(acc)] {
			acc[i] = e4m3Values[x]
		}
	case buffer.Float8E5M2:
		for i, x := range src[:len(acc)] {
			acc[i] = e5m2Values[x]
		}
	case buffer.Float16:
		for i, x := range elements[uint16](src)[:len(acc)] {
			acc[i] = float16.Frombits(x).Float32()
		}
	case buffer.BFloat16:
		for i, x := range elements[uint16](src)[:len(acc)] {
			acc[i] = buffer.BF16(x).Float32()
		}
	}
}

// narrow rounds acc into dst, as 8- or 16-bit floats.
func narrow(t buffer.DType, dst []byte, acc []float32) {
	switch t {
	case buffer.Float8E4M3:
		e4m3.round(dst, acc)
	case buffer.Float8E5M2:
		e5m2.round(dst, acc)
	default:
		out := elements[uint16](dst)[:len(acc)]
		for i, x := range acc {
			switch {
			case x != x:
				out[i] = 0xffff
			case t == buffer.Float16:
				out[i] = float16.Fromfloat32(x).Bits()
			default:
				out[i] = uint16(buffer.BF16From(x))
			}
		}
	}
}
