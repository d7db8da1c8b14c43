package view

import (
	"errors"
	"testing"
)

// memory is not on a stack, so its address holds still.
var memory [16]byte

func TestKinds(t *testing.T) {
	cause := errors.New("made wrongly")
	type facts struct {
		size, device            int
		dtype                   uint8
		onDevice, onHost, plain bool
		err                     error
	}
	for name, c := range map[string]struct {
		View
		want facts
	}{
		"zero":    {View{}, facts{onHost: true, plain: true}},
		"host":    {OfBytes(memory[:]).As(3), facts{size: 16, dtype: 3, onHost: true, plain: true}},
		"GPU 0":   {OnDevice(0, 0x1000, 8, 4), facts{size: 8, dtype: 4, onDevice: true}},
		"GPU 2":   {OnDevice(2, 0x1000, 8, 4).Cut(2, 4), facts{size: 4, device: 2, dtype: 4, onDevice: true}},
		"invalid": {Invalid(cause).As(1).Cut(0, 0), facts{dtype: 1, onHost: true, err: cause}},
	} {
		got := facts{size: c.Size(), dtype: c.DType(), onHost: c.OnHost(), plain: c.Plain(), err: c.Err()}
		got.device, got.onDevice = c.Device()
		if got != c.want || c.Segment() != nil {
			t.Errorf("%s: got %+v in segment %v, want %+v in none", name, got, c.Segment(), c.want)
		}
	}
}

func TestCut(t *testing.T) {
	whole := OfBytes(memory[:])
	if b := whole.Cut(4, 8).Cut(1, 3).Bytes(); len(b) != 3 || &b[0] != &memory[5] {
		t.Errorf("got %d bytes at %p, want 3 at %p", len(b), b, &memory[5])
	}
	if end := whole.Cut(16, 0); end.Size() != 0 || end.Addr() >= whole.Addr()+16 {
		t.Errorf("the empty end has %d bytes at %#x, want none, and no pointer past the memory", end.Size(), end.Addr())
	}
	if got := OnDevice(0, 0x1000, 16, 1).Cut(4, 8).Addr(); got != 0x1004 {
		t.Errorf("the device address is %#x, want 0x1004", got)
	}
}

func TestOverlapsAndSame(t *testing.T) {
	type span struct {
		View
		place, from int
		bytes       uint // a bit for each
	}
	// The devices have the host's address, which must not make them meet.
	host := OfBytes(memory[:5])
	var spans []span
	for place, whole := range []View{host, OnDevice(0, host.Addr(), 5, 0), OnDevice(1, host.Addr(), 5, 0)} {
		for from := range 5 {
			for n := range 6 - from {
				spans = append(spans, span{whole.Cut(from, n), place, from, (1<<n - 1) << from})
			}
		}
	}
	for _, a := range spans {
		for _, b := range spans {
			if got, want := a.Overlaps(b.View), a.place == b.place && a.bytes&b.bytes != 0; got != want {
				t.Fatalf("%+v overlaps %+v: %v, want %v", a, b, got, want)
			}
			if got, want := a.Same(b.As(7)), a.place == b.place && a.from == b.from && a.bytes == b.bytes; got != want {
				t.Fatalf("%+v is the same as %+v: %v, want %v", a, b, got, want)
			}
		}
	}
}
