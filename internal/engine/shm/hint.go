//go:build amd64 || arm64

package shm

import "unsafe"

// relax tells the processor that this is a spin loop.
func relax()

// claim starts to fetch, for writing, the cache lines of n bytes from p on.
//
//go:noescape
func claim(p unsafe.Pointer, n int)

// fetch starts to fetch the cache line at p, for reading.
//
//go:noescape
func fetch(p unsafe.Pointer)
