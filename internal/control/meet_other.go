//go:build !linux

package control

import (
	"context"
	"os"
	"runtime"

	"github.com/goccl/goccl/internal/fault"
)

// Meet is not available here.
func Meet(context.Context, Meeting) (*Node, error) {
	return nil, fault.Unsupported("ranks in separate processes need Linux, and this is %s; group.Run works here", runtime.GOOS)
}

func duplicate(*os.File) (*os.File, error) {
	return nil, fault.Unsupported("passing descriptors needs Linux, and this is %s", runtime.GOOS)
}
