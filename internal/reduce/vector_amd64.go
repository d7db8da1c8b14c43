package reduce

import "golang.org/x/sys/cpu"

// vectors reports whether this CPU runs the kernels.
var vectors = cpu.X86.HasAVX2 && cpu.X86.HasF16C

// avx512 lets kernels use their AVX-512 loops. Processors without VBMI2 would lower their clock for those.
var avx512 = cpu.X86.HasAVX512F && cpu.X86.HasAVX512VBMI2
