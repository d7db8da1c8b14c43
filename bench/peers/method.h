// The method that every contender in scripts/compare follows.
//
// Each argument is a case, COLLECTIVE:TYPE:BYTES. For each, a contender runs
// batches of calls back to back, doubling their number until a batch takes
// MIN_SECONDS on its slowest rank. It then times one more such batch, checks the
// output, and has rank 0 print "time CASE MICROSECONDS". Element i of rank r's
// input is (i + r) mod 7, so that every sum is exact.
#ifndef GOCCL_METHOD_H
#define GOCCL_METHOD_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define MIN_SECONDS 0.03
#define MIN_CALLS 4

enum collective { ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER, ALLTOALL };

struct bench_case {
	enum collective collective;
	size_t total, block; // float32 elements in the larger buffer, and for each rank
	int rank, ranks;
};

static inline struct bench_case parse_case(const char *text, int rank, int ranks) {
	static const char *const names[] = {"all_reduce", "all_gather", "reduce_scatter", "alltoall"};
	char name[32];
	size_t bytes;
	if (sscanf(text, "%31[^:]:float32:%zu", name, &bytes) == 2) {
		for (int i = 0; i < 4; i++) {
			if (strcmp(name, names[i]) != 0) continue;
			size_t block = (bytes / ranks & ~(size_t)15) / 4;
			return (struct bench_case){i, i == ALL_REDUCE ? bytes / 4 : block * ranks, block, rank, ranks};
		}
	}
	fprintf(stderr, "cannot run the case %s\n", text);
	exit(2);
}

static inline float input(int rank, size_t i) { return (float)((i + rank) % 7); }

static inline void check_output(const char *text, struct bench_case c, const float *output) {
	size_t n = c.collective == REDUCE_SCATTER ? c.block : c.total;
	for (size_t i = 0; i < n; i++) {
		float want = 0;
		switch (c.collective) {
		case ALL_GATHER: want = input(i / c.block, i % c.block); break;
		case ALLTOALL: want = input(i / c.block, c.rank * c.block + i % c.block); break;
		default:
			for (int r = 0; r < c.ranks; r++) want += input(r, c.collective == ALL_REDUCE ? i : c.rank * c.block + i);
		}
		if (output[i] != want) {
			fprintf(stderr, "%s: element %zu is %g, want %g\n", text, i, output[i], want);
			exit(1);
		}
	}
}

static inline double now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec * 1e-9;
}

// measure takes a function that runs a batch and returns its seconds on the slowest rank.
static inline void measure(const char *text, struct bench_case c, double (*batch)(struct bench_case, long)) {
	long calls = MIN_CALLS;
	batch(c, 1);
	while (batch(c, calls) < MIN_SECONDS) calls *= 2;
	double seconds = batch(c, calls);
	if (c.rank == 0) printf("time %s %.6g\n", text, seconds / calls * 1e6);
}

#endif
