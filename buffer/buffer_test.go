package buffer

import (
	"errors"
	"strings"
	"testing"

	"github.com/goccl/goccl/internal/fault"
	"github.com/goccl/goccl/internal/view"
)

func wantArgumentError(t *testing.T, err error, text string) {
	t.Helper()
	if !errors.Is(err, fault.ErrArgument) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an ErrArgument that says %q", err, text)
	}
}

func TestZeroBuffer(t *testing.T) {
	var b Buffer
	if _, onDevice := b.Device(); onDevice || b.Len() != 0 || b.DType() != 0 || b.Addr() != 0 {
		t.Errorf("the zero Buffer is %#v, want it empty, untyped and on the host", b)
	}
	if got := b.Slice(0, 0).String(); got != "zero buffer" {
		t.Errorf("its empty slice is %q, want the zero buffer", got)
	}
}

func TestOnDevice(t *testing.T) {
	b := OnDevice(0, 0x1000, Float16, 10).Slice(2, 7)
	if device, ok := b.Device(); device != 0 || !ok || b.Addr() != 0x1004 || b.Len() != 5 || b.DType() != Float16 {
		t.Errorf("got %v at %#x, want float16[5] on GPU 0 at 0x1004", b, b.Addr())
	}
	if got := OnDevice(3, 0, Int8, 0).String(); got != "int8[0] on GPU 3" {
		t.Errorf("an empty buffer with no address is %q, want int8[0] on GPU 3", got)
	}
	if got := OnDevice(0, 1, Int8, 1<<48-1).Len(); got != 1<<48-1 {
		t.Errorf("the longest buffer has %d elements, want %d", got, 1<<48-1)
	}
}

func TestInvalidBuffersSayWhy(t *testing.T) {
	four := Of(make([]int32, 4, 8))
	for text, b := range map[string]Buffer{
		"device is -1":                  OnDevice(-1, 0x1000, Float32, 1),
		"device is 2047":                OnDevice(2047, 0x1000, Float32, 1),
		"type is DType(0)":              OnDevice(0, 0x1000, 0, 1),
		"type is DType(200)":            OnDevice(0, 0x1000, 200, 1),
		"length is -1":                  OnDevice(0, 0x1000, Float32, -1),
		"want 0 to":                     OnDevice(0, 0x1000, Float32, 1<<46),
		"address is 0":                  OnDevice(0, 0, Float32, 1),
		"the end of the address space":  OnDevice(0, ^uintptr(7), Float32, 3),
		"Slice(-1, 2) is out of range":  four.Slice(-1, 2),
		"Slice(3, 2) is out of range":   four.Slice(3, 2),
		"want 0 <= from <= to <= 4":     four.Slice(0, 5),
		"Slice(0, 3) is out of range, ": four.Slice(1, 3).Slice(0, 3),
	} {
		// The first cause outlasts whatever is done next.
		wantArgumentError(t, view.View(b.Slice(0, 9)).Err(), text)
		as, err := b.As(Uint8)
		wantArgumentError(t, err, text)
		_, err = Elements[uint8](as)
		wantArgumentError(t, err, text)
		if b.Len() != 0 || !strings.Contains(b.String(), text) {
			t.Errorf("got %d elements of %q, want none, and %q", b.Len(), b, text)
		}
	}
}

func TestSlice(t *testing.T) {
	s := make([]float64, 5)
	for from := range len(s) + 1 {
		for to := from; to <= len(s); to++ {
			got, err := Elements[float64](Of(s).Slice(from, to))
			if err != nil || len(got) != to-from || cap(got) != len(got) || len(got) > 0 && &got[0] != &s[from] {
				t.Errorf("Slice(%d, %d) has %d elements at %p (%v), want those of the Go slice", from, to, len(got), got, err)
			}
		}
	}
}

func TestAs(t *testing.T) {
	b := OnDevice(1, 0x1000, Float32, 3)
	got, err := b.As(BFloat16)
	if err != nil || got.String() != "bfloat16[6] on GPU 1" || got.Addr() != 0x1000 {
		t.Errorf("got %v at %#x (%v), want bfloat16[6] on GPU 1 at 0x1000", got, got.Addr(), err)
	}
	for dtype, text := range map[DType]string{Float64: "has 12 bytes, want a multiple of 8", 0: "type is DType(0)"} {
		got, err := b.As(dtype)
		wantArgumentError(t, err, text)
		wantArgumentError(t, view.View(got).Err(), text)
	}
}

func TestViewsDoNotAllocate(t *testing.T) {
	s := make([]int32, 8)
	if n := testing.AllocsPerRun(10, func() {
		b, _ := Of(s).Slice(2, 6).As(Float32)
		if got, err := Elements[float32](b); len(got) != 4 {
			t.Fatalf("got %d elements (%v), want 4", len(got), err)
		}
	}); n != 0 {
		t.Errorf("%v allocations, want 0", n)
	}
}
