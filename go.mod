module github.com/goccl/goccl

go 1.26.0

require (
	github.com/NVIDIA/go-nvml v0.12.9-0 // indirect
	github.com/urfave/cli/v3 v3.14.0 // indirect
	github.com/x448/float16 v0.8.4 // indirect
	golang.org/x/sys v0.50.0 // indirect
	gonum.org/v1/gonum v0.17.0 // indirect
)
