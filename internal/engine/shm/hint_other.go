//go:build !amd64 && !arm64

package shm

import "unsafe"

func relax() {}

func fetch(unsafe.Pointer, int) {}
