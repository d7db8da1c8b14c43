package cudart

import (
	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/internal/bind/cuda"
	"github.com/goccl/goccl/internal/view"
)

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
