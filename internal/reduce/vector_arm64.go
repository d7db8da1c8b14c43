package reduce

// vectors reports whether this CPU runs the kernels. Go itself needs NEON.
const vectors = true
