// Package nccl is NCCL's API as C has it. The public package nccl is built on it.
package nccl

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/goccl/goccl/internal/bind/dl"
)

const soname = "libnccl.so.2"

// Releases, as ncclGetVersion numbers them.
const (
	// Oldest is the first that is supported.
	Oldest = 21800
	// SparesPeers is the first whose kernels do not write straight into the
	// buffers of other ranks in the process, by those ranks' own addresses.
	SparesPeers = 22300
	// ReducesFloat8 is the first release with the 8-bit floats.
	ReducesFloat8 = 22400
)

// Library is NCCL.
var Library = dl.NewLibrary(dl.Source{
	Product:   "NCCL",
	Soname:    soname,
	Env:       "GOCCL_NCCL_LIBRARY",
	Remedy:    "install NCCL (the package libnccl2, pip's nvidia-nccl-cu12 or conda-forge's nccl)",
	Elsewhere: inPythonPrefixes,
	Marker:    "ncclGetVersion",
}, symbols[:])

// inPythonPrefixes lists the copies that conda and pip have installed.
func inPythonPrefixes(yield func(string) bool) {
	for _, prefix := range pythonPrefixes() {
		folders := []string{filepath.Join(prefix, "lib")}
		for _, lib := range []string{"lib", "lib64"} {
			// Matching within the prefix keeps its own name from being read as a pattern.
			matches, _ := fs.Glob(os.DirFS(prefix), lib+"/python3*/*-packages/nvidia/nccl/lib")
			for _, match := range matches {
				folders = append(folders, filepath.Join(prefix, match))
			}
		}
		for _, folder := range folders {
			path := filepath.Join(folder, soname)
			if _, err := os.Stat(path); err == nil && !yield(path) {
				return
			}
		}
	}
}

// pythonPrefixes puts the active environments first, and the system's last.
func pythonPrefixes() []string {
	var prefixes []string
	add := func(prefix string) {
		if filepath.IsAbs(prefix) && !slices.Contains(prefixes, prefix) {
			prefixes = append(prefixes, prefix)
		}
	}
	add(os.Getenv("VIRTUAL_ENV"))
	add(os.Getenv("CONDA_PREFIX"))
	for _, name := range []string{"python3", "python"} {
		if path, err := exec.LookPath(name); err == nil {
			add(filepath.Dir(filepath.Dir(path)))
		}
	}
	if home, err := os.UserHomeDir(); err == nil {
		add(filepath.Join(home, ".local"))
	}
	add("/opt/conda")
	add("/usr/local")
	add("/usr")
	return prefixes
}
