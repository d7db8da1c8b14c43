package main

import (
	"fmt"

	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/reduceop"
)

// AVX-512 pays only while the data is in a near cache. So just the commonest sums
// begin with such a loop, which leaves streamed outputs and the last bytes to AVX2.
//
// Its registers are those that AVX2 cannot name. Accumulators count up from Z16.
const (
	zT, zU                  = "Z24", "Z25"
	zOnes, zHigh, zOne, zUp = "Z28", "Z29", "Z30", "Z31"

	avx512Step = 128 // bytes, in two slots: two accumulators each, or one of float32
)

func z(n int) string { return fmt.Sprintf("Z%d", 16+n) }

// avx512 writes that loop, if the kernel has one.
func (a *avx2) avx512() {
	if a.op != reduceop.Sum || a.t != buffer.Float16 && a.t != buffer.BFloat16 && a.t != buffer.Float32 {
		return
	}
	a.ins("CMPB", "·avx512(SB)", "R12") // it needs the first set, and the second clear
	a.ins("JLS", "doubleEnd")
	a.ins("LEAQ", fmt.Sprintf("%d(BX)", -avx512Step), "R13")
	a.ins("CMPQ", "AX", "R13")
	a.ins("JGT", "doubleEnd")
	a.ins("VPBROADCASTD", a.all(0xffffffff, 4), zOnes)
	if a.t == buffer.BFloat16 {
		a.ins("VPBROADCASTD", a.all(0xffff0000, 4), zHigh)
		a.ins("VPBROADCASTD", a.all(1, 4), zOne)
		a.ins("VPBROADCASTD", a.all(0x7fff, 4), zUp)
	}
	a.line("double:")
	a.read512("R8", true)
	a.read512("R9", false)
	a.otherSources("double", func(base string) { a.read512(base, false) })
	for slot := range 2 {
		a.store512(slot)
	}
	a.ins("ADDQ", imm(avx512Step), "AX")
	a.ins("CMPQ", "AX", "R13")
	a.ins("JLE", "double")
	a.line("doubleEnd:")
}

// width512 is the number of accumulators in a slot.
func (a *avx2) width512() int { return 4 / a.t.Size() }

// read512 widens a source, and starts the accumulators with it or adds it to them.
func (a *avx2) read512(base string, first bool) {
	for i := range 2 * a.width512() {
		src, into := address{base, 64 / a.width512() * i}.String(), zT
		if first {
			into = z(i)
		}
		switch {
		case a.t == buffer.Float32:
			a.ins("VMOVUPS", src, into)
		case a.t == buffer.Float16:
			a.ins("VCVTPH2PS", src, into)
		case i%2 == 0:
			a.ins("VMOVDQU32", src, zU)
			a.ins("VPSLLD", "$16", zU, into)
		default:
			a.ins("VPANDD", zHigh, zU, into)
		}
		if !first {
			a.ins("VADDPS", zT, z(i), z(i))
		}
	}
}

// store512 rounds a slot, and sets all bits of its NaNs.
func (a *avx2) store512(slot int) {
	const unordered, firstOrSecondAndHigh = "$3", "$0xf8"
	first, second, to := z(slot*a.width512()), z(slot*a.width512()+1), address{"DI", 64 * slot}
	for _, acc := range []string{first, second}[:a.width512()] {
		a.ins("VCMPPS", unordered, acc, acc, "K1")
		if a.t == buffer.BFloat16 {
			// Adding 0x7fff carries beyond half way, and one more does at half way if the kept half is odd.
			a.ins("VPSRLD", "$16", acc, zT)
			a.ins("VPANDD", zOne, zT, zT)
			a.ins("VPADDD", zUp, acc, acc)
			a.ins("VPADDD", zT, acc, acc)
		}
		a.ins("VMOVDQA32", zOnes, "K1", acc)
	}
	switch a.t {
	case buffer.Float16:
		a.ins("VCVTPS2PH", "$0", first, to.String())
		a.ins("VCVTPS2PH", "$0", second, to.plus(32))
		return
	case buffer.BFloat16:
		a.ins("VPSRLD", "$16", first, first)
		a.ins("VPTERNLOGD", firstOrSecondAndHigh, zHigh, second, first)
	}
	a.ins("VMOVDQU32", first, to.String())
}
