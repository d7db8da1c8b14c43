package cudart

import (
	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/internal/bind/cuda"
	"github.com/goccl/goccl/internal/bind/dl"
	"github.com/goccl/goccl/internal/view"
)

// useWith is use for work on one buffer, on the stream's device or pinned.
func (s *Stream) useWith(call string, b buffer.Buffer) (*dl.Context, uintptr, error) {
	v := view.View(b)
	if err := v.Err(); err != nil {
		return nil, 0, failed(call, err)
	}
	if device, ok := v.Device(); ok {
		return s.useOn(call, device)
	}
	in, stream, err := s.use(call)
	if err == nil {
		err = reachable(in, call, "the buffer", v.Addr(), v.Size())
	}
	return in, stream, err
}

// Memset queues setting every byte of dst, which is on the stream's device or
// pinned (cuMemsetD8Async).
func (s *Stream) Memset(dst buffer.Buffer, value byte) error {
	in, stream, err := s.useWith("Memset", dst)
	if err != nil || dst.Len() == 0 {
		return err
	}
	return check(cuda.MemsetD8Async(in, dst.Addr(), value, uint64(view.View(dst).Size()), stream))
}

// Fill queues setting every element of dst to the given bits, such as
// math.Float32bits(1). Elements must have 1, 2 or 4 bytes (cuMemsetD32Async and its kin).
func (s *Stream) Fill(dst buffer.Buffer, bits uint32) error {
	in, stream, err := s.useWith("Fill", dst)
	if err != nil || dst.Len() == 0 {
		return err
	}
	size := dst.DType().Size()
	if size == 0 || size > 4 {
		return refuse("Fill", "dst holds %v, want elements of 1, 2 or 4 bytes", dst.DType())
	}
	if err := checkWord("Fill", dst.Addr(), size, uint64(bits)); err != nil {
		return err
	}
	switch n := uint64(dst.Len()); size {
	case 1:
		return check(cuda.MemsetD8Async(in, dst.Addr(), byte(bits), n, stream))
	case 2:
		return check(cuda.MemsetD16Async(in, dst.Addr(), uint16(bits), n, stream))
	default:
		return check(cuda.MemsetD32Async(in, dst.Addr(), bits, n, stream))
	}
}

func checkWord(call string, addr uintptr, size int, value uint64) error {
	switch {
	case addr%uintptr(size) != 0:
		return refuse(call, "the buffer is at %#x, want a multiple of %d", addr, size)
	case value>>(8*size) != 0:
		return refuse(call, "the value is %#x, want at most %d bits", value, 8*size)
	}
	return nil
}

func (s *Stream) useWord(call string, word buffer.Buffer, value uint64) (*dl.Context, uintptr, error) {
	in, stream, err := s.useWith(call, word)
	if err != nil {
		return nil, 0, err
	}
	size := word.DType().Size()
	if word.Len() != 1 || size != 4 && size != 8 {
		return nil, 0, refuse(call, "the buffer is %v, want one element of 4 or 8 bytes", word)
	}
	return in, stream, checkWord(call, word.Addr(), size, value)
}

// WriteValue queues a write to word, one element of 4 or 8 bytes. It becomes
// visible after the stream's earlier writes (cuStreamWriteValue32 and 64).
func (s *Stream) WriteValue(word buffer.Buffer, value uint64) error {
	in, stream, err := s.useWord("WriteValue", word, value)
	switch {
	case err != nil:
		return err
	case word.DType().Size() == 4:
		return check(cuda.StreamWriteValue32(in, stream, word.Addr(), uint32(value), 0))
	}
	return check(cuda.StreamWriteValue64(in, stream, word.Addr(), value, 0))
}

// Condition is what [Stream.WaitValue] waits for.
type Condition int

// The conditions.
const (
	AtLeast    Condition = cuda.StreamWaitValueGEQ // word - value >= 0 as a signed number, so counters may wrap
	Equal      Condition = cuda.StreamWaitValueEQ  // word == value
	AnyBitSet  Condition = cuda.StreamWaitValueAnd // word & value != 0
	NorNonzero Condition = cuda.StreamWaitValueNor // ^(word | value) != 0
)

// WaitValue makes later work wait until word, one element of 4 or 8 bytes, meets
// a condition (cuStreamWaitValue32 and 64). It has no timeout. CUDA's scheduler
// cannot see the dependency: where the writer is another stream of this
// process, use an [Event], or the two may deadlock.
func (s *Stream) WaitValue(word buffer.Buffer, until Condition, value uint64) error {
	in, stream, err := s.useWord("WaitValue", word, value)
	switch {
	case err != nil:
		return err
	case until < AtLeast || until > NorNonzero:
		return refuse("WaitValue", "the condition is %d, want one of the Condition constants", until)
	case word.DType().Size() == 4:
		return check(cuda.StreamWaitValue32(in, stream, word.Addr(), uint32(value), uint32(until)))
	}
	return check(cuda.StreamWaitValue64(in, stream, word.Addr(), value, uint32(until)))
}
