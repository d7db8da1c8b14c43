//go:build amd64 || arm64

package shm

// relax tells the processor that this is a spin loop.
func relax()
