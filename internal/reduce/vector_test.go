//go:build amd64 || arm64

package reduce

import (
	"runtime"
	"testing"

	"github.com/goccl/goccl/reduceop"
)

// A pair that lost its kernel would still give right results, only slowly.
func TestPairsHaveKernels(t *testing.T) {
	for _, p := range pairs() {
		want := isFloat(p.t) ||
			p.op != reduceop.Avg && (runtime.GOARCH != "arm64" || p.op != reduceop.Product || p.t.Size() != 8)
		if got := kernels[p.t][p.op] != 0; got != want {
			t.Errorf("%v has a kernel: %v, want %v", p, got, want)
		}
	}
}
