package reduce

import "golang.org/x/sys/cpu"

// vectors reports whether this CPU runs the kernels.
var vectors = cpu.X86.HasAVX2 && cpu.X86.HasF16C
