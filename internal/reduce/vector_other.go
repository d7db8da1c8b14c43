//go:build !amd64 && !arm64

package reduce

import (
	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/reduceop"
)

func fold(t buffer.DType, op reduceop.Op, dst []byte, srcs [][]byte, stream bool) {
	foldPortably(t, op, dst, srcs, stream)
}

func copyStream(dst, src []byte) { copy(dst, src) }
