package cudart

import (
	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/internal/bind/cuda"
	"github.com/goccl/goccl/internal/bind/dl"
)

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
	AtLeast   Condition = cuda.StreamWaitValueGEQ // word - value >= 0 as a signed number, so counters may wrap
	Equal     Condition = cuda.StreamWaitValueEQ  // word == value
	AnyBitSet Condition = cuda.StreamWaitValueAnd // word & value != 0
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
	case until < AtLeast || until > AnyBitSet:
		return refuse("WaitValue", "the condition is %d, want one of the Condition constants", until)
	case word.DType().Size() == 4:
		return check(cuda.StreamWaitValue32(in, stream, word.Addr(), uint32(value), uint32(until)))
	}
	return check(cuda.StreamWaitValue64(in, stream, word.Addr(), value, uint32(until)))
}
