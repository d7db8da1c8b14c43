package main

import (
	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/reduceop"
)

// avx2Stems are the middles of the instructions' names.
var avx2Stems = map[reduceop.Op]string{
	reduceop.Sum: "ADD", reduceop.Avg: "ADD", reduceop.Product: "MUL", reduceop.Min: "MIN", reduceop.Max: "MAX",
	reduceop.BOr: "OR", reduceop.BAnd: "AND", reduceop.BXor: "XOR",
}

// suffix is the letter for integer elements of the kernel's size.
func (a *avx2) suffix() string { return map[int]string{1: "B", 2: "W", 4: "D", 8: "Q"}[a.t.Size()] }

func (a *avx2) recipe() avx2Recipe {
	stem, size := avx2Stems[a.op], a.t.Size()
	switch {
	case a.t == buffer.Bool:
		return a.bools()
	case a.float() && size >= 4:
		return a.floats()
	case a.float() && a.extreme():
		return a.smallExtreme()
	case a.t == buffer.Float16:
		return a.float16()
	case a.t == buffer.BFloat16:
		return a.bfloat16()
	case a.float():
		return a.float8()
	case a.bitwise():
		return a.simple("VP" + stem)
	case a.op == reduceop.Sum:
		return a.simple("VPADD" + a.suffix())
	case a.op == reduceop.Product && size == 1:
		return a.product8()
	case a.op == reduceop.Product && size == 8:
		return a.product64()
	case a.op == reduceop.Product:
		return a.simple("VPMULL" + a.suffix())
	case size == 8:
		return a.extreme64()
	case a.signed():
		return a.simple("VP" + stem + "S" + a.suffix())
	}
	return a.simple("VP" + stem + "U" + a.suffix())
}

func (a *avx2) load(acc []string, src address) { a.ins("VMOVDQU", src.String(), acc[0]) }

// simple is an operator that one instruction does.
func (a *avx2) simple(name string) avx2Recipe {
	return avx2Recipe{width: 1, first: a.load, next: func(acc []string, src address) {
		a.ins(name, src.String(), acc[0], acc[0])
	}}
}

// mapped applies an instruction with a constant to each source, which combine then finds in yT.
func (a *avx2) mapped(name, constant string, combine func(acc string)) avx2Recipe {
	return avx2Recipe{
		width: 1,
		first: func(acc []string, src address) { a.ins(name, src.String(), a.hold(constant), acc[0]) },
		next: func(acc []string, src address) {
			a.ins(name, src.String(), a.hold(constant), yT)
			combine(acc[0])
		},
	}
}

func (a *avx2) bools() avx2Recipe {
	return a.mapped("VPMINUB", a.all(1, 1), func(acc string) { a.ins("VP"+avx2Stems[a.op], yT, acc, acc) })
}

// product8 multiplies words, whose low bytes depend on the low bytes alone.
func (a *avx2) product8() avx2Recipe {
	return avx2Recipe{
		width: 2,
		first: func(acc []string, src address) {
			a.load(acc, src)
			a.ins("VPAND", a.hold(a.all(0xff00, 2)), acc[0], acc[1])
		},
		next: func(acc []string, src address) {
			a.ins("VMOVDQU", src.String(), yT)
			a.ins("VPMULLW", yT, acc[0], acc[0])
			a.ins("VPSRLW", "$8", yT, yT)
			a.ins("VPMULLW", yT, acc[1], acc[1])
		},
		finish: func(acc []string) {
			a.ins("VPANDN", acc[0], a.hold(a.all(0xff00, 2)), acc[0])
			a.ins("VPOR", acc[1], acc[0], acc[0])
		},
	}
}

// product64 adds the two cross products of the 32-bit halves to the product of the lower ones.
func (a *avx2) product64() avx2Recipe {
	return avx2Recipe{width: 1, first: a.load, next: func(acc []string, src address) {
		a.ins("VPSHUFD", "$0xb1", src.String(), yT)
		a.ins("VPMULUDQ", acc[0], yT, yT)
		a.ins("VPSRLQ", "$32", acc[0], yU)
		a.ins("VPMULUDQ", src.String(), yU, yU)
		a.ins("VPADDQ", yU, yT, yT)
		a.ins("VPSLLQ", "$32", yT, yT)
		a.ins("VPMULUDQ", src.String(), acc[0], acc[0])
		a.ins("VPADDQ", yT, acc[0], acc[0])
	}}
}

// flipped combines each source, given in yT, with its sign bit flipped if flip is set.
func (a *avx2) flipped(flip bool, combine func(acc string)) avx2Recipe {
	if !flip {
		return avx2Recipe{width: 1, first: a.load, next: func(acc []string, src address) {
			a.ins("VMOVDQU", src.String(), yT)
			combine(acc[0])
		}}
	}
	sign := a.all(signBit(a.t.Size()), a.t.Size())
	r := a.mapped("VPXOR", sign, combine)
	r.restore = func(acc []string) { a.ins("VPXOR", a.hold(sign), acc[0], acc[0]) }
	return r
}

// extreme64 has only a signed comparison to work with.
func (a *avx2) extreme64() avx2Recipe {
	return a.flipped(!a.signed(), func(acc string) {
		if a.op == reduceop.Min {
			a.ins("VPCMPGTQ", yT, acc, yU)
		} else {
			a.ins("VPCMPGTQ", acc, yT, yU)
		}
		a.ins("VBLENDVPD", yU, yT, acc, acc)
	})
}

func (a *avx2) floats() avx2Recipe {
	kind := map[int]string{4: "PS", 8: "PD"}[a.t.Size()]
	r := a.simple("V" + avx2Stems[a.op] + kind)
	if a.extreme() {
		// VMIN returns one fixed operand for a NaN or two zeros. The "or" of both
		// orders keeps the NaN and the -0. Max is the negated Min of the negations.
		r = a.flipped(a.op == reduceop.Max, func(acc string) {
			a.ins("VMIN"+kind, yT, acc, yU)
			a.ins("VMIN"+kind, acc, yT, acc)
			a.ins("VORPS", yU, acc, acc)
		})
	}
	r.floats = kind
	return r
}

// smallExtreme is explained at lastNumber.
func (a *avx2) smallExtreme() avx2Recipe {
	size, s := a.t.Size(), a.suffix()
	return avx2Recipe{
		width: 3,
		first: func(acc []string, src address) {
			a.load(acc, src)
			a.ins("VMOVDQA", acc[0], acc[1])
			a.ins("VMOVDQA", acc[0], acc[2])
		},
		next: func(acc []string, src address) {
			a.ins("VMOVDQU", src.String(), yT)
			a.ins("VPMINU"+s, yT, acc[0], acc[0])
			a.ins("VPMAXU"+s, yT, acc[1], acc[1])
			a.ins("VPMAXS"+s, yT, acc[2], acc[2])
		},
		finish: func(acc []string) {
			least, greatest, greatestSigned := acc[0], acc[1], acc[2]
			a.ins("VPXOR", a.all(signBit(size), size), greatest, yT)
			a.ins("VPMAXS"+s, greatestSigned, yT, yT)
			a.ins("VPCMPGT"+s, a.all(lastNumber[a.t], size), yT, yT)
			zero := a.hold(a.all(0, 1))
			if a.op == reduceop.Min {
				a.ins("VPCMPGT"+s, greatest, zero, yU)
				a.ins("VPAND", greatest, yU, yU)
			} else {
				a.ins("VPCMPGT"+s, greatestSigned, zero, yU)
				a.ins("VPANDN", greatestSigned, yU, yU)
			}
			a.ins("VPMAXU"+s, yU, least, least)
			a.ins("VPOR", yT, least, least)
		},
	}
}

// widened accumulates in float32. widen converts a source: it puts vector i in
// the register into(i), and then calls use(i).
func (a *avx2) widened(width int, widen func(src address, into func(int) string, use func(int))) avx2Recipe {
	return avx2Recipe{
		width:  width,
		floats: "PS",
		first: func(acc []string, src address) {
			widen(src, func(i int) string { return acc[i] }, func(int) {})
		},
		next: func(acc []string, src address) {
			widen(src, func(int) string { return yT }, func(i int) {
				a.ins("V"+avx2Stems[a.op]+"PS", yT, acc[i], acc[i])
			})
		},
	}
}

func (a *avx2) float16() avx2Recipe {
	r := a.widened(2, func(src address, into func(int) string, use func(int)) {
		for i := range 2 {
			// Early Zen cores convert from a register faster than from memory.
			a.ins("VMOVDQU", src.plus(16*i), low(yU))
			a.ins("VCVTPH2PS", low(yU), into(i))
			use(i)
		}
	})
	r.halves = true
	r.finish = func(acc []string) {
		for _, reg := range acc {
			a.ins("VCVTPS2PH", "$0", reg, low(reg))
		}
	}
	return r
}

// bfloat16 keeps even and odd elements apart, so that nothing crosses a lane.
func (a *avx2) bfloat16() avx2Recipe {
	r := a.widened(2, func(src address, into func(int) string, use func(int)) {
		a.ins("VMOVDQU", src.String(), yU)
		// A shuffle, since some cores shift on one port only, and add on that one.
		a.ins("VPSHUFB", a.hold(a.lanes("raiseWords", 0x0504808001008080, 0x0d0c808009088080)), yU, into(0))
		use(0)
		a.ins("VPAND", a.hold(a.all(0xffff0000, 4)), yU, into(1))
		use(1)
	})
	r.clearNaN = 16 // or rounding would carry out of it
	r.finish = func(acc []string) {
		even, odd := acc[0], acc[1]
		swap := a.hold(a.lanes("swapWords", 0x0504070601000302, 0x0d0c0f0e09080b0a))
		a.ins("VPSHUFB", swap, even, yT)
		a.ins("VPBLENDW", "$0xaa", odd, yT, even) // the kept halves
		a.ins("VPBLENDW", "$0x55", odd, yT, yT)
		a.ins("VPSHUFB", swap, yT, yT) // the dropped ones
		// Round up if those reach 0x8000, after taking one off where the kept half is even.
		a.ins("VPANDN", a.hold(a.all(1, 2)), even, yU)
		a.ins("VPSUBUSW", yU, yT, yT)
		a.ins("VPCMPGTW", yT, a.hold(a.all(0, 1)), yT)
		a.ins("VPSUBW", yT, even, even)
	}
	return r
}

func (a *avx2) float8() avx2Recipe {
	r := a.widened(4, func(src address, into func(int) string, use func(int)) {
		for i := range 4 {
			if i%2 == 0 {
				a.float8AsFloat16(src.plus(8 * i))
			} else {
				a.ins("VEXTRACTI128", "$1", yU, low(yU))
			}
			a.ins("VCVTPH2PS", low(yU), into(i))
			if a.t == buffer.Float8E4M3 {
				a.ins("VMULPS", a.hold(a.all(float32Bits(e4m3Scale), 4)), into(i), into(i))
			}
			use(i)
		}
	})
	r.finish = func(acc []string) {
		for _, reg := range acc {
			a.roundFloat8(reg)
		}
		a.ins("VPACKSSDW", acc[1], acc[0], acc[0])
		a.ins("VPACKSSDW", acc[3], acc[2], acc[2])
		a.ins("VPACKSSWB", acc[2], acc[0], acc[0])
		a.ins("VPERMQ", "$0xd8", acc[0], acc[0])
		a.ins("VPSHUFD", "$0xd8", acc[0], acc[0])
	}
	return r
}

// float8AsFloat16 loads 16 elements into yU.
func (a *avx2) float8AsFloat16(src string) {
	a.ins("VPMOVSXBW", src, yU)
	if a.t == buffer.Float8E5M2 {
		a.ins("VPSLLW", "$8", yU, yU)
		return
	}
	a.ins("VPSLLW", "$7", yU, yU)
	a.ins("VPAND", a.hold(a.all(e4m3Mask, 2)), yU, yU)
	a.ins("VPOR", a.hold(a.all(0x8000, 2)), yU, yT)
	a.ins("VPCMPEQW", a.hold(a.all(e4m3NaN, 2)), yT, yT)
	a.ins("VPOR", yT, yU, yU)
}

// roundFloat8 turns each float32 of x into its code, sign-extended. See float8.
func (a *avx2) roundFloat8(x string) {
	const abs, magic = "Y4", "Y5"
	f, power := float8s[a.t], yU
	a.ins("VPAND", a.all(0x7fffffff, 4), x, abs)
	a.ins("VPMINUD", a.all(f.largest, 4), abs, yT)
	a.ins("VPAND", a.all(float32Infinity, 4), yT, power)
	a.ins("VPMAXUD", a.all(f.smallestNormal, 4), power, power)
	a.ins("VPADDD", a.all(uint64(f.dropped)<<23, 4), power, magic)
	a.ins("VADDPS", magic, yT, yT)
	a.ins("VPSUBD", magic, yT, yT)
	a.ins("VPSUBD", a.all(f.smallestNormal, 4), power, power)
	a.ins("VPSRLD", imm(f.dropped), power, power)
	a.ins("VPADDD", power, yT, yT)
	if a.t == buffer.Float8E5M2 {
		a.ins("VPCMPEQD", a.all(float32Infinity, 4), abs, yU)
		a.ins("VPSUBD", yU, yT, yT) // infinity is the code after the largest
	}
	a.ins("VPCMPGTD", a.all(float32Infinity, 4), abs, abs)
	a.ins("VPOR", abs, yT, yT)
	a.ins("VPSRAD", "$31", x, x)
	a.ins("VPAND", a.all(0xffffff80, 4), x, x)
	a.ins("VPOR", yT, x, x)
}
