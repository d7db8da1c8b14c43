package reduce

import (
	"bytes"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/reduceop"
)

var folds = []struct {
	name string
	fold func(buffer.DType, reduceop.Op, []byte, [][]byte)
}{{"Fold", Fold}, {"FoldStream", FoldStream}}

func TestValid(t *testing.T) {
	for code := range 256 {
		dtype := buffer.DType(code)
		var got []string
		for op := range 256 {
			if Valid(dtype, reduceop.Op(op)) {
				got = append(got, reduceop.Op(op).String())
			}
		}
		var want string
		switch name := dtype.String(); {
		case name == "bool":
			want = "Sum Product Min Max BOr BAnd BXor"
		case strings.Contains(name, "int"):
			want = "Sum Product Min Max BOr BAnd BXor Avg"
		case strings.Contains(name, "float"):
			want = "Sum Product Min Max Avg"
		case strings.Contains(name, "complex"):
			want = "Sum Avg"
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%v takes %v, want [%s]", dtype, got, want)
		}
	}
}

func TestDocumentedResults(t *testing.T) {
	for _, c := range []struct {
		why string
		pair
		codes []uint64
		want  uint64
	}{
		{"any byte is true", pair{buffer.Bool, reduceop.BAnd}, []uint64{2, 0x80}, 1},
		{"true xor true", pair{buffer.Bool, reduceop.BXor}, []uint64{2, 1}, 0},
		{"-7/2 is -3", pair{buffer.Int8, reduceop.Avg}, []uint64{0xf9, 0}, 0xfd},
		{"the sum wraps first", pair{buffer.Uint8, reduceop.Avg}, []uint64{200, 100}, 22},
		{"-128/1024 is 0", pair{buffer.Int8, reduceop.Avg}, append(make([]uint64, 1023), 0x80), 0},
		{"2^24+1+1 in order", pair{buffer.Float32, reduceop.Sum}, []uint64{0x4b800000, 0x3f800000, 0x3f800000}, 0x4b800000},
		{"5/3 is not 5*(1/3)", pair{buffer.Float32, reduceop.Avg}, []uint64{0x40a00000, 0, 0}, 0x3fd55555},
		{"-0 is less", pair{buffer.Float32, reduceop.Min}, []uint64{0, 0x80000000, 0}, 0x80000000},
		{"inf-inf", pair{buffer.Float32, reduceop.Sum}, []uint64{0x7f800000, 0xff800000}, 0xffffffff},
		{"2048+1+1 rounds once", pair{buffer.Float16, reduceop.Sum}, []uint64{0x6800, 0x3c00, 0x3c00}, 0x6801},
		{"overflow", pair{buffer.Float16, reduceop.Sum}, []uint64{0x7bff, 0x7bff}, 0x7c00},
		{"no overflow on the way", pair{buffer.Float16, reduceop.Avg}, []uint64{0x7bff, 0x7bff}, 0x7bff},
		{"NaN beats infinity", pair{buffer.BFloat16, reduceop.Max}, []uint64{0xff81, 0x7f80}, 0xffff},
		{"1+2", pair{buffer.Float8E4M3, reduceop.Sum}, []uint64{0x38, 0x40}, 0x44},
		{"448+448 saturates", pair{buffer.Float8E4M3, reduceop.Sum}, []uint64{0x7e, 0x7e}, 0x7e},
		{"448^15 saturates", pair{buffer.Float8E4M3, reduceop.Product}, slices.Repeat([]uint64{0xfe}, 15), 0xfe},
		{"57344+57344 saturates", pair{buffer.Float8E5M2, reduceop.Sum}, []uint64{0x7b, 0x7b}, 0x7b},
		{"infinity stays", pair{buffer.Float8E5M2, reduceop.Sum}, []uint64{0xfc, 0x7b}, 0xfc},
	} {
		for _, n := range []int{1, 160} {
			fill := func(code uint64) []byte {
				element := make([]byte, c.t.Size())
				put(element, len(element), code)
				return bytes.Repeat(element, n)
			}
			var srcs [][]byte
			for _, code := range c.codes {
				srcs = append(srcs, fill(code))
			}
			got := fill(0x55)
			Fold(c.t, c.op, got, srcs)
			compare(t, c.why, c.pair, got, fill(c.want), srcs)
		}
	}
}

// guarded is a copy of some bytes at a chosen alignment, between guard bytes.
type guarded struct {
	all, data []byte
	start     int
}

const guardByte = 0xa5

func guard(data []byte, misalignment int) guarded {
	// The allocator aligns a power of two to its size.
	all := bytes.Repeat([]byte{guardByte}, 1<<bits.Len(uint(len(data)+192)))
	start := 64 + misalignment
	copy(all[start:], data)
	return guarded{all, all[start : start+len(data)], start}
}

func (g guarded) intact() bool {
	before, after := g.all[:g.start], g.all[g.start+len(g.data):]
	return bytes.Count(before, []byte{guardByte})+bytes.Count(after, []byte{guardByte}) == len(before)+len(after)
}

// Every length up to two wide steps, at random alignments, with dst apart or as any source.
func TestFoldEqualsPortable(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	for _, p := range pairs() {
		size := p.t.Size()
		pool := randomSources(rng, p.t, 9, 4096/size)
		for length := 0; length <= 330; length += size {
			for _, f := range folds {
				at, count := rng.IntN((4096-length)/size)*size, 1+rng.IntN(len(pool))
				var inputs, srcs [][]byte
				var placed []guarded
				for i, src := range pool[:count] {
					inputs = append(inputs, src[at:at+length])
					placed = append(placed, guard(inputs[i], rng.IntN(64)&^(rng.IntN(2)*(size-1))))
					srcs = append(srcs, placed[i].all[placed[i].start:][:length+rng.IntN(3)])
				}
				want := slices.Clone(inputs[0])
				if count > 1 {
					portable(p.t, p.op, want, inputs, 0)
				}
				placed = append(placed, guard(make([]byte, length), rng.IntN(64)&^(size-1)))
				out := min(rng.IntN(2*count), count)

				f.fold(p.t, p.op, placed[out].data, srcs)

				compare(t, f.name, p, placed[out].data, want, inputs)
				for i, g := range placed {
					if !g.intact() || i != out && i < count && !bytes.Equal(g.data, inputs[i]) {
						t.Fatalf("%s, %v, %d bytes into buffer %d: wrote to or around buffer %d", f.name, p, length, out, i)
					}
				}
			}
		}
	}
}

// Long runs reach rare roundings, and every 16-bit code.
func TestFoldEqualsPortableOnManyValues(t *testing.T) {
	skipBulk(t)
	rng := rand.New(rand.NewPCG(5, 6))
	var pool [][]byte
	var pooled buffer.DType
	for _, p := range pairs() {
		if size := p.t.Size(); p.t != pooled {
			pool, pooled = randomSources(rng, p.t, 5, 128<<10/max(size, 2)), p.t
			for code := 0; size == 2 && code < 1<<16; code++ {
				put(pool[0][2*code:], 2, uint64(code))
			}
		}
		got, want := make([]byte, len(pool[0])), make([]byte, len(pool[0]))
		for count := 2; count <= len(pool); count++ {
			portable(p.t, p.op, want, pool[:count], 0)
			f := folds[count%2]
			f.fold(p.t, p.op, got, pool[:count])
			compare(t, f.name, p, got, want, pool[:count])
		}
	}
}

func TestCopyStream(t *testing.T) {
	data := randomSources(rand.New(rand.NewPCG(7, 8)), buffer.Uint64, 1, 64)[0]
	for n := range 330 {
		for misalignment := range 33 {
			dst := guard(make([]byte, n), misalignment)
			CopyStream(dst.data, data[n%7:])
			if !bytes.Equal(dst.data, data[n%7:][:n]) || !dst.intact() {
				t.Fatalf("%d bytes at misalignment %d: wrong bytes in or around dst", n, misalignment)
			}
		}
	}
	// A shorter source, and overlaps in both directions.
	for from := range 200 {
		got, want := slices.Clone(data), slices.Clone(data)
		CopyStream(got[100:], got[from:from+300])
		copy(want[100:], want[from:from+300])
		if !bytes.Equal(got, want) {
			t.Fatalf("from offset %d to offset 100: differs from copy", from)
		}
	}
}

func TestOverwrite(t *testing.T) {
	data := randomSources(rand.New(rand.NewPCG(9, 10)), buffer.Uint64, 1, 2<<10)[0]
	// Every distance within a page, in both directions, with and without overlap.
	for _, n := range []int{0, 1, 511, 512, 575, 4099} {
		for from := range 10 << 10 {
			got, want, to := slices.Clone(data), slices.Clone(data), 5<<10+from%67
			Overwrite(got[to:], got[from:from+n])
			copy(want[to:], want[from:from+n])
			if !bytes.Equal(got, want) {
				t.Fatalf("%d bytes from offset %d to offset %d: differs from copy", n, from, to)
			}
		}
	}
}

func TestNothingEscapes(t *testing.T) {
	for _, p := range pairs() {
		if n := testing.AllocsPerRun(10, func() {
			var dst, a, b [112]byte
			Fold(p.t, p.op, dst[:], [][]byte{a[:], b[:]})
			FoldStream(p.t, p.op, dst[:], [][]byte{a[:], b[:], a[:]})
			CopyStream(dst[:], a[:])
			Overwrite(dst[:], a[:])
		}); n != 0 {
			t.Errorf("%v: %v allocations, want 0", p, n)
		}
	}
}

func benchmarkFold(b *testing.B, fold func(buffer.DType, reduceop.Op, []byte, [][]byte), p pair, count, length int) {
	srcs := make([][]byte, count)
	for i := range srcs {
		srcs[i] = bytes.Repeat([]byte{0x3c}, length) // an ordinary number in every format
	}
	dst := make([]byte, length)
	b.SetBytes(int64(length))
	for b.Loop() {
		fold(p.t, p.op, dst, srcs)
	}
}

func BenchmarkSum(b *testing.B) {
	for _, t := range []buffer.DType{buffer.Float32, buffer.Float16, buffer.BFloat16} {
		for _, count := range []int{2, 4, 8} {
			for _, length := range []int{16, 64, 1 << 10, 16 << 10, 128 << 10} {
				b.Run(fmt.Sprintf("type=%v/sources=%d/bytes=%d", t, count, length), func(b *testing.B) {
					benchmarkFold(b, Fold, pair{t, reduceop.Sum}, count, length)
				})
			}
		}
	}
}

func BenchmarkPairs(b *testing.B) {
	for _, p := range pairs() {
		b.Run(p.String(), func(b *testing.B) { benchmarkFold(b, Fold, p, 3, 16<<10) })
	}
}

// BenchmarkStream writes more than a cache holds.
func BenchmarkStream(b *testing.B) {
	const chunk, total = 128 << 10, 64 << 20
	src, dst := bytes.Repeat([]byte{0x3c}, chunk), bytes.Repeat([]byte{1}, total)
	srcs := [][]byte{src, slices.Clone(src)}
	run := func(name string, write func(dst []byte)) {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(chunk)
			for at := 0; b.Loop(); at = (at + chunk) % total {
				write(dst[at : at+chunk])
			}
		})
	}
	run("copy", func(dst []byte) { copy(dst, src) })
	run("CopyStream", func(dst []byte) { CopyStream(dst, src) })
	for _, f := range folds {
		run(f.name, func(dst []byte) { f.fold(buffer.Float32, reduceop.Sum, dst, srcs) })
	}
}
