package main

import (
	"fmt"
	"maps"
	"slices"

	"github.com/goccl/goccl/reduceop"
)

// Accumulators count up from Y0, and constants down from Y12.
const (
	yDivisor = "Y13"
	yT       = "Y14"
	yU       = "Y15"
)

func y(n int) string { return fmt.Sprintf("Y%d", n) }

// low returns the lower half of a Y register.
func low(reg string) string { return "X" + reg[1:] }

func imm(n int) string { return fmt.Sprintf("$%d", n) }

// address is a place in the array that a register points to, relative to the current offset.
type address struct {
	base   string
	offset int
}

func (a address) plus(n int) string { return fmt.Sprintf("%d(%s)(AX*1)", a.offset+n, a.base) }

func (a address) String() string { return a.plus(0) }

// avx2Recipe is the arithmetic of one kernel. Each slot has width accumulators.
type avx2Recipe struct {
	width       int
	first, next func(acc []string, src address)
	// restore undoes a change that first and next made to every source.
	restore func(acc []string)
	// floats is "PS" or "PD" if the accumulators are floats whose NaNs must get
	// all bits set, but for the lowest clearNaN.
	floats   string
	clearNaN int
	// finish leaves the slot's result in acc[0], or with halves in those of acc[0] and acc[1].
	finish func(acc []string)
	halves bool
}

// avx2 writes one kernel. See run in vector_amd64.s for the registers it gets.
type avx2 struct {
	text
	kernel
	cold      text // seldom taken branches, placed after the return
	held      []string
	constants map[string][2]uint64
}

func avx2File() string {
	var file text
	constants := map[string][2]uint64{}
	file.kernels(func(k kernel) (string, bool) {
		return (&avx2{kernel: k, constants: constants}).code(), true
	})
	for _, name := range slices.Sorted(maps.Keys(constants)) {
		file.line("")
		for i := range 4 {
			file.line("DATA %s<>+%d(SB)/8, $%#016x", name, 8*i, constants[name][i%2])
		}
		file.line("GLOBL %s<>(SB), RODATA|NOPTR, $32", name)
	}
	return file.String()
}

// lanes returns a vector in memory, each 128-bit lane of which holds lo and hi.
func (a *avx2) lanes(name string, lo, hi uint64) string {
	a.constants[name] = [2]uint64{lo, hi}
	return name + "<>(SB)"
}

// all returns a vector in memory whose elements, of size bytes, are all value.
func (a *avx2) all(value uint64, size int) string {
	return a.lanes(fmt.Sprintf("all%0*x", 2*size, value), repeat(value, size), repeat(value, size))
}

// hold returns a register that has the constant throughout the kernel.
func (a *avx2) hold(constant string) string {
	if !slices.Contains(a.held, constant) {
		a.held = append(a.held, constant)
	}
	return y(12 - slices.Index(a.held, constant))
}

func (a *avx2) code() string {
	r := a.recipe()
	a.avx512()
	if r.width < 4 {
		a.loop(r, "wide", 4)
	}
	a.loop(r, "narrow", 1)
	a.ins("TESTQ", "R12", "R12")
	a.ins("JEQ", "done")
	a.ins("SFENCE")
	a.line("done:")
	a.ins("VZEROUPPER")
	a.ins("RET")

	var start text
	for _, constant := range a.held {
		start.ins("VMOVDQU", constant, a.hold(constant))
	}
	if a.op == reduceop.Avg {
		// DX becomes zero for a power of two, whose reciprocal is exact.
		scalar, one := "SS", a.all(float32Bits(1), 4)
		if r.floats == "PD" {
			scalar, one = "SD", a.all(0x3ff<<52, 8)
		}
		start.ins("VMOVDQU", one, yT)
		start.ins("VCVTSI2"+scalar+"Q", "DX", low(yT), low(yDivisor))
		start.ins("LEAQ", "-1(DX)", "R10")
		start.ins("ANDQ", "R10", "DX")
		start.ins("JNE", "broadcast")
		start.ins("VDIV"+scalar, low(yDivisor), low(yT), low(yDivisor))
		start.line("broadcast:")
		start.ins("VBROADCAST"+scalar, low(yDivisor), yDivisor)
	}
	return start.String() + a.String() + a.cold.String()
}

// loop writes a loop that runs while there is room for so many slots.
func (a *avx2) loop(r avx2Recipe, name string, slots int) {
	var accs []string
	for i := range slots * r.width {
		accs = append(accs, y(i))
	}
	bySlot := slices.Collect(slices.Chunk(accs, r.width))
	read := func(step func([]string, address), base string) {
		for i, acc := range bySlot {
			step(acc, address{base, 32 * i})
		}
	}
	apply := func(step func([]string)) {
		for _, acc := range bySlot {
			if step != nil {
				step(acc)
			}
		}
	}
	store := func(t *text, move string) {
		for i, acc := range bySlot {
			to := address{"DI", 32 * i}
			if r.halves {
				t.ins(move, low(acc[0]), to.String())
				t.ins(move, low(acc[1]), to.plus(16))
			} else {
				t.ins(move, acc[0], to.String())
			}
		}
	}

	a.ins("LEAQ", fmt.Sprintf("%d(BX)", -32*slots), "R13")
	a.ins("CMPQ", "AX", "R13")
	a.ins("JGT", name+"End")
	a.line("%s:", name)
	read(r.first, "R8")
	read(r.next, "R9")
	a.otherSources(name, func(base string) { read(r.next, base) })
	apply(r.restore)
	if a.op == reduceop.Avg {
		a.ins("TESTQ", "DX", "DX")
		a.branch(name+"Divide", func() {
			for _, acc := range accs {
				a.cold.ins("VDIV"+r.floats, yDivisor, acc, acc)
				a.ins("VMUL"+r.floats, yDivisor, acc, acc)
			}
		})
	}
	if r.floats != "" {
		a.pinNaNs(r, name, accs)
	}
	apply(r.finish)
	a.ins("TESTQ", "R12", "R12")
	a.branch(name+"Stream", func() {
		store(&a.cold, "VMOVNTDQ")
		store(&a.text, "VMOVDQU")
	})
	a.ins("ADDQ", imm(32*slots), "AX")
	a.ins("CMPQ", "AX", "R13")
	a.ins("JLE", name)
	a.line("%sEnd:", name)
}

// otherSources writes the loop that reads the sources after the second.
func (a *avx2) otherSources(name string, read func(base string)) {
	a.ins("MOVQ", "SI", "R10")
	a.ins("CMPQ", "SI", "CX")
	a.ins("JEQ", name+"Folded")
	a.line("%sSource:", name)
	a.ins("MOVQ", "(R10)", "R11")
	read("R11")
	a.ins("ADDQ", "$24", "R10")
	a.ins("CMPQ", "R10", "CX")
	a.ins("JNE", name+"Source")
	a.line("%sFolded:", name)
}

// branch runs what arms writes to a.cold if the last test was not zero, else what it writes to a.
func (a *avx2) branch(label string, arms func()) {
	a.ins("JNE", label)
	a.cold.line("%s:", label)
	arms()
	a.cold.ins("JMP", label+"Done")
	a.line("%sDone:", label)
}

// pinNaNs gives every NaN the same bits. One comparison finds them in two accumulators.
func (a *avx2) pinNaNs(r avx2Recipe, name string, accs []string) {
	const unordered = "$3"
	a.ins("VCMP"+r.floats, unordered, accs[0], accs[min(1, len(accs)-1)], yT)
	for i := 2; i < len(accs); i += 2 {
		a.ins("VCMP"+r.floats, unordered, accs[i], accs[i+1], yU)
		a.ins("VORPS", yU, yT, yT)
	}
	a.ins("VMOVMSKPS", yT, "R10")
	a.ins("TESTL", "R10", "R10")
	a.branch(name+"NaN", func() {
		for _, acc := range accs {
			a.cold.ins("VCMP"+r.floats, unordered, acc, acc, yT)
			a.cold.ins("VORPS", yT, acc, acc)
			if r.clearNaN > 0 {
				a.cold.ins("VPSRLD", imm(32-r.clearNaN), yT, yT)
				a.cold.ins("VXORPS", yT, acc, acc)
			}
		}
	})
}
