// Prints the nanoseconds that a call of null.c's ncclAllReduce takes from C.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

int ncclAllReduce(const void *send, void *recv, size_t n, int type, int op, void *comm, void *stream);

static double now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1e9 + t.tv_nsec;
}

int main(int argc, char **argv) {
	enum { batch = 1000 };
	double best = 1e18;
	for (long batches = atol(argv[1]) / batch + 1; batches > 0; batches--) {
		double start = now();
		for (int i = 0; i < batch; i++)
			if (ncclAllReduce((void *)0x1000, (void *)0x2000, 256, 7, 0, (void *)16, NULL)) return 1;
		double took = now() - start;
		if (took < best) best = took;
	}
	printf("%f\n", best / batch);
	return 0;
}
