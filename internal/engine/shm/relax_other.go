//go:build !amd64 && !arm64

package shm

func relax() {}
