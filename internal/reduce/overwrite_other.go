//go:build !amd64

package reduce

func overwrite(dst, src []byte) { copy(dst, src) }
