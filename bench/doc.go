// Package bench holds goccl's Go benchmarks, and nothing to import:
//
//	go test -bench . ./bench
//
// With GPUs and NCCL they run on every GPU, on device buffers, timed by events.
// Elsewhere they run on two processes on the host, or on as many as -ranks says.
// The output is for benchstat.
package bench
