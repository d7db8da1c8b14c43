// Package ucc is UCC's API as C has it, and the C callbacks that it needs.
//
// Loading the library can take over signals: see Setenv.
package ucc

import (
	"os"
	"path/filepath"
	"unsafe"

	"github.com/goccl/goccl/internal/bind/dl"
)

const soname = "libucc.so.1"

// Remedy says how to get the library.
const Remedy = "install UCC 1.8 or later on every machine (conda install -c conda-forge ucc)"

// Library is UCC.
var Library = dl.NewLibrary(dl.Source{
	Product:   "UCC",
	Soname:    soname,
	Env:       "GOCCL_UCC_LIBRARY",
	Remedy:    Remedy,
	Elsewhere: inUsualPrefixes,
	Marker:    "ucc_get_version",
}, symbols[:])

func inUsualPrefixes(yield func(string) bool) {
	for _, prefix := range []string{
		os.Getenv("CONDA_PREFIX"), os.Getenv("HPCX_UCC_DIR"),
		"/opt/conda", "/opt/hpcx/ucc", "/opt/ucc", "/usr/local/ucc", "/usr/local",
	} {
		path := filepath.Join(prefix, "lib", soname)
		if _, err := os.Stat(path); err == nil && filepath.IsAbs(prefix) && !yield(path) {
			return
		}
	}
}

// Even returns the other member of the union that b lies in.
func (b *BufferV) Even() *Buffer { return (*Buffer)(unsafe.Pointer(b)) }

// Test is ucc_collective_test, which the header defines inline.
func Test(request uintptr) int32 { return (*Request)(dl.Pointer(request)).Status }
