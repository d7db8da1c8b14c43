//go:build !amd64 && !arm64

package shm

import "unsafe"

func relax() {}

func claim(unsafe.Pointer, int) {}

func fetch(unsafe.Pointer) {}
