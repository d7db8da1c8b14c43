package main

import (
	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/reduceop"
)

// neonStems are the instructions' names, without the letter for the kind of number.
var neonStems = map[reduceop.Op]string{
	reduceop.Sum: "add", reduceop.Avg: "add", reduceop.Product: "mul", reduceop.Min: "min", reduceop.Max: "max",
	reduceop.BOr: "orr", reduceop.BAnd: "and", reduceop.BXor: "eor",
}

func (n *neon) recipe() neonRecipe {
	stem, size := neonStems[n.op], n.t.Size()
	switch {
	case n.t == buffer.Bool:
		return n.bools()
	case n.float() && size >= 4:
		r := n.simple("f" + stem) // fmin and fmax propagate NaN and order the zeros
		r.finish = func(acc []int) { n.pinNaNs(acc[0]) }
		return r
	case n.float() && n.extreme():
		return n.smallExtreme()
	case n.t == buffer.Float16:
		return n.float16()
	case n.t == buffer.BFloat16:
		return n.bfloat16()
	case n.float():
		return n.float8()
	case !n.extreme():
		return n.simple(stem)
	case size == 8:
		return n.extreme64()
	case n.signed():
		return n.simple("s" + stem)
	}
	return n.simple("u" + stem)
}

// simple is an operator that one instruction does.
func (n *neon) simple(name string) neonRecipe {
	return neonRecipe{width: 1, next: func(acc []int, src int) { n.do(name, n.t.Size(), acc[0], acc[0], src) }}
}

// pinNaNs sets all bits of each NaN in x.
func (n *neon) pinNaNs(x int) {
	n.do("fcmeq", n.floatSize(), vT, x, x)
	n.do("orn", 1, x, x, vT)
}

func (n *neon) bools() neonRecipe {
	return neonRecipe{
		width: 1,
		first: func(acc []int, src int) { n.do("umin", 1, acc[0], src, n.all(1, 1)) },
		next: func(acc []int, src int) {
			n.do("umin", 1, src, src, n.all(1, 1))
			n.do(neonStems[n.op], 1, acc[0], acc[0], src)
		},
	}
}

func (n *neon) extreme64() neonRecipe {
	greater, insert := "cmhi", "bit"
	if n.signed() {
		greater = "cmgt"
	}
	if n.op == reduceop.Max {
		insert = "bif"
	}
	return neonRecipe{width: 1, next: func(acc []int, src int) {
		n.do(greater, 8, vT, acc[0], src)
		n.do(insert, 1, acc[0], src, vT)
	}}
}

// smallExtreme is explained at lastNumber.
func (n *neon) smallExtreme() neonRecipe {
	size := n.t.Size()
	return neonRecipe{
		width: 3,
		first: func(acc []int, src int) {
			for _, reg := range acc {
				n.do("orr", 1, reg, src, src)
			}
		},
		next: func(acc []int, src int) {
			for i, name := range []string{"umin", "umax", "smax"} {
				n.do(name, size, acc[i], acc[i], src)
			}
		},
		finish: func(acc []int) {
			least, greatest, greatestSigned, sign := acc[0], acc[1], acc[2], n.all(signBit(size), size)
			n.do("eor", 1, vT, greatest, sign)
			n.do("smax", size, vT, vT, greatestSigned)
			n.do("cmgt", size, vT, vT, n.all(lastNumber[n.t], size))
			answer, insert := greatest, "bit"
			if n.op == reduceop.Max {
				answer, insert = greatestSigned, "bif"
			}
			n.do("cmtst", size, vU, answer, sign)
			n.do(insert, 1, least, answer, vU)
			n.do("orr", 1, least, least, vT)
		},
	}
}

// widened accumulates in float32. widen puts part i of src in register d, for each i in turn.
func (n *neon) widened(width int, widen func(i, d, src int), finish func(acc []int)) neonRecipe {
	return neonRecipe{
		width: width,
		first: func(acc []int, src int) {
			for i, reg := range acc {
				widen(i, reg, src)
			}
		},
		next: func(acc []int, src int) {
			for i, reg := range acc {
				widen(i, vT, src)
				n.do("f"+neonStems[n.op], 4, reg, reg, vT)
			}
		},
		finish: finish,
	}
}

// pinSmallNaNs sets all bits of each NaN among the 16-bit floats in x.
func (n *neon) pinSmallNaNs(x int) {
	n.do("bic", 1, vT, x, n.all(0x8000, 2))
	n.do("cmhi", 2, vT, vT, n.all(lastNumber[n.t], 2))
	n.do("orr", 1, x, x, vT)
}

func (n *neon) float16() neonRecipe {
	return n.widened(2, n.fromFloat16, func(acc []int) {
		n.toFloat16(0, acc[0], acc[0])
		n.toFloat16(1, acc[0], acc[1])
		n.pinSmallNaNs(acc[0])
	})
}

// bfloat16 relies on a NaN's dropped half being zero, as it is in its sources
// and in the default NaN, so that rounding leaves it a NaN.
func (n *neon) bfloat16() neonRecipe {
	return n.widened(2, func(i, d, src int) { n.raise(i, 2, d, src) }, func(acc []int) {
		kept, dropped := acc[0], vU
		n.do("uzp1", 2, dropped, acc[0], acc[1])
		n.do("uzp2", 2, kept, acc[0], acc[1])
		// Round up if the dropped half passes 0x8000, once an odd kept half has set its last bit.
		n.do("and", 1, vT, kept, n.all(1, 2))
		n.do("orr", 1, dropped, dropped, vT)
		n.do("cmhi", 2, vT, dropped, n.all(0x8000, 2))
		n.do("sub", 2, kept, kept, vT)
		n.pinSmallNaNs(kept)
	})
}

func (n *neon) float8() neonRecipe {
	return n.widened(4, func(i, d, src int) {
		if i%2 == 0 {
			n.float8AsFloat16(i/2, src)
		}
		n.fromFloat16(i%2, d, vU)
		if n.t == buffer.Float8E4M3 {
			n.do("fmul", 4, d, d, n.all(float32Bits(e4m3Scale), 4))
		}
	}, func(acc []int) {
		for _, reg := range acc {
			n.roundFloat8(reg)
		}
		n.do("uzp1", 2, acc[0], acc[0], acc[1])
		n.do("uzp1", 2, acc[2], acc[2], acc[3])
		n.do("uzp1", 1, acc[0], acc[0], acc[2])
	})
}

// float8AsFloat16 puts one half of src in vU.
func (n *neon) float8AsFloat16(half, src int) {
	n.raise(half, 1, vU, src)
	if n.t == buffer.Float8E4M3 {
		n.shiftRight(2, vU, vU, 1)
		n.do("and", 1, vU, vU, n.all(e4m3Mask, 2))
		n.do("orr", 1, vT, vU, n.all(0x8000, 2))
		n.do("cmeq", 2, vT, vT, n.all(e4m3NaN, 2))
		n.do("orr", 1, vU, vU, vT)
	}
}

// roundFloat8 leaves the code of each float32 of x in its lowest byte. See float8.
func (n *neon) roundFloat8(x int) {
	const code, power, abs, magic = vT, vU, vW, vX
	f := float8s[n.t]
	infinity, smallestNormal := n.all(float32Infinity, 4), n.all(f.smallestNormal, 4)
	n.do("and", 1, abs, x, n.all(0x7fffffff, 4))
	n.do("umin", 4, code, abs, n.all(f.largest, 4))
	n.do("and", 1, power, code, infinity)
	n.do("umax", 4, power, power, smallestNormal)
	n.do("add", 4, magic, power, n.all(uint64(f.dropped)<<23, 4))
	n.do("fadd", 4, code, code, magic)
	n.do("sub", 4, code, code, magic)
	n.do("sub", 4, power, power, smallestNormal)
	n.shiftRight(4, power, power, f.dropped)
	n.do("add", 4, code, code, power)
	if n.t == buffer.Float8E5M2 {
		n.do("cmeq", 4, vU, abs, infinity)
		n.do("sub", 4, code, code, vU) // infinity is the code after the largest
	}
	n.shiftRight(4, x, x, 24)
	n.do("bit", 1, x, code, n.all(0x7f, 4))
	n.do("cmhi", 4, abs, abs, infinity)
	n.do("orr", 1, x, x, abs)
}
