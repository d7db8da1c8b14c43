package buffer

import "math"

// BF16 is a bfloat16 number, held as its bits. Convert with [BF16From]: the
// conversion BF16(1) gives the bits 0x0001, not the number one.
type BF16 uint16

// BF16From rounds f to the nearest BF16, ties to even. A NaN stays a NaN.
func BF16From(f float32) BF16 {
	bits := math.Float32bits(f)
	if f != f {
		return BF16(bits>>16 | 0x40)
	}
	return BF16((bits + 0x7fff + bits>>16&1) >> 16)
}

// Float32 returns the number, exactly.
func (b BF16) Float32() float32 { return math.Float32frombits(uint32(b) << 16) }
