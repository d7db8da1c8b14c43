// Package comm has the collectives. Package group makes the communicators.
//
// # Calls
//
// Every rank of a communicator makes the same collective calls in the same
// order, with the same counts, types, operators and roots. A method returns when
// its result is complete, and the buffers are then the caller's again. Roots and
// peers are ranks of the communicator, and counts are elements.
//
// Block k of a buffer is its k-th equal part, one for each rank. A buffer that
// only the root uses may be the zero Buffer elsewhere. Send and receive buffers
// must be apart, or the same, or the smaller must be this rank's block of the
// larger. Every backend takes host and GPU memory at any offset and length.
//
// # Numbers
//
// All ranks get the same bits. Integer sums wrap, and Avg truncates toward zero.
// On the host, elements are combined in rank order, 8- and 16-bit floats
// accumulate in float32 and are rounded once, and NaN propagates through Min and
// Max. NCCL chooses its own order and rounding.
//
// # Failure
//
// A call with bad arguments returns [ErrArgument] and touches no data. Any other
// failure breaks the communicator on all ranks: [ErrMismatch], [ErrPeerLost], or
// the error of a context or a timeout. Every later call then returns that same
// error. A call that fails may have succeeded on other ranks, and its outputs
// are undefined. Errors name ranks by their number in the world.
package comm
