//go:build !linux

package heap

// Populate has no mapping to work on here.
func Populate([]byte, int, int) {}
