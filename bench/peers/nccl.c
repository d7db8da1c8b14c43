// Times NCCL called from a plain loop, one process for each GPU. See method.h.
//
// It needs no toolkit. The first three arguments are the paths of libcuda and
// libnccl, and of a file that does not exist yet, for the unique id. With
// BLOCKING set, it waits for every call.
#include <dlfcn.h>
#include <stdint.h>
#include <unistd.h>

#include "method.h"

typedef struct { char bytes[128]; } unique_id;
typedef uintptr_t handle; // also a device address
enum { SUM = 0, MAX = 2, FLOAT32 = 7, FLOAT64 = 8, NON_BLOCKING_STREAM = 1 };

#define CUDA(X) \
	X(cuInit, unsigned) \
	X(cuDeviceGetCount, int *) \
	X(cuDeviceGet, int *, int) \
	X(cuDevicePrimaryCtxRetain, handle *, int) \
	X(cuCtxSetCurrent, handle) \
	X(cuStreamCreateWithPriority, handle *, unsigned, int) \
	X(cuStreamSynchronize, handle) \
	X(cuStreamDestroy_v2, handle) \
	X(cuMemAlloc_v2, handle *, size_t) \
	X(cuMemFree_v2, handle) \
	X(cuMemcpyAsync, handle, handle, size_t, handle)
#define NCCL(X) \
	X(ncclGetVersion, int *) \
	X(ncclGetUniqueId, unique_id *) \
	X(ncclCommInitRank, handle *, int, unique_id, int) \
	X(ncclCommDestroy, handle) \
	X(ncclGroupStart, void) \
	X(ncclGroupEnd, void) \
	X(ncclAllReduce, handle, handle, size_t, int, int, handle, handle) \
	X(ncclReduceScatter, handle, handle, size_t, int, int, handle, handle) \
	X(ncclAllGather, handle, handle, size_t, int, handle, handle) \
	X(ncclSend, handle, size_t, int, int, handle, handle) \
	X(ncclRecv, handle, size_t, int, int, handle, handle)

#define DECLARE(name, ...) static int (*name)(__VA_ARGS__);
CUDA(DECLARE) NCCL(DECLARE)

#define MUST(call) must(call, #call)
static void must(int status, const char *call) {
	if (status == 0) return;
	fprintf(stderr, "%s: status %d\n", call, status);
	exit(1);
}

static handle comm, stream, in, out, scalar;
static int blocking;

static void copy(handle to, handle from, size_t bytes) {
	MUST(cuMemcpyAsync(to, from, bytes, stream));
	MUST(cuStreamSynchronize(stream));
}

static double slowest(double seconds) {
	copy(scalar, (handle)&seconds, sizeof seconds);
	MUST(ncclAllReduce(scalar, scalar, 1, FLOAT64, MAX, comm, stream));
	copy((handle)&seconds, scalar, sizeof seconds);
	return seconds;
}

static void all_to_all(struct bench_case c) {
	MUST(ncclGroupStart());
	for (int peer = 0; peer < c.ranks; peer++) {
		MUST(ncclSend(in + peer * c.block * 4, c.block, FLOAT32, peer, comm, stream));
		MUST(ncclRecv(out + peer * c.block * 4, c.block, FLOAT32, peer, comm, stream));
	}
	MUST(ncclGroupEnd());
}

static double batch(struct bench_case c, long calls) {
	slowest(0);
	double start = now();
	for (long i = 0; i < calls; i++) {
		switch (c.collective) {
		case ALL_REDUCE: MUST(ncclAllReduce(in, out, c.total, FLOAT32, SUM, comm, stream)); break;
		case ALL_GATHER: MUST(ncclAllGather(in, out, c.block, FLOAT32, comm, stream)); break;
		case REDUCE_SCATTER: MUST(ncclReduceScatter(in, out, c.block, FLOAT32, SUM, comm, stream)); break;
		case ALLTOALL: all_to_all(c); break;
		}
		if (blocking || i == calls - 1) MUST(cuStreamSynchronize(stream));
	}
	return slowest(now() - start);
}

// share_id passes rank 0's id through a file, which appears whole.
static unique_id share_id(const char *path, int rank) {
	unique_id id;
	FILE *file;
	if (rank == 0) {
		char draft[4096];
		snprintf(draft, sizeof draft, "%s.draft", path);
		MUST(ncclGetUniqueId(&id));
		MUST(!(file = fopen(draft, "w")) || fwrite(&id, sizeof id, 1, file) != 1 || fclose(file) || rename(draft, path));
		return id;
	}
	while (!(file = fopen(path, "r"))) usleep(1000);
	MUST(fread(&id, sizeof id, 1, file) != 1 || fclose(file));
	return id;
}

static void unload(void) {
	if (!in) return;
	MUST(cuMemFree_v2(in));
	MUST(cuMemFree_v2(out));
}

static void load(struct bench_case c, float *input, float *output) {
	size_t bytes = (c.total + 1) * sizeof(float);
	(void)output;
	unload();
	MUST(cuMemAlloc_v2(&in, bytes));
	MUST(cuMemAlloc_v2(&out, bytes));
	copy(in, (handle)input, bytes);
}

static void fetch(struct bench_case c, float *output) { copy((handle)output, out, c.total * sizeof(float)); }

int main(int argc, char **argv) {
	MUST(argc < 4 || !getenv("RANK") || !getenv("WORLD_SIZE"));
	int rank = atoi(getenv("RANK")), ranks = atoi(getenv("WORLD_SIZE")), devices, device, version;
	blocking = getenv("BLOCKING") != NULL;
	void *library;
#define LOAD(name, ...) MUST(!(*(void **)&name = dlsym(library, #name)));
	MUST(!(library = dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL)));
	CUDA(LOAD)
	MUST(!(library = dlopen(argv[2], RTLD_NOW)));
	NCCL(LOAD)

	handle context;
	MUST(cuInit(0));
	MUST(cuDeviceGetCount(&devices));
	MUST(cuDeviceGet(&device, rank % devices));
	MUST(cuDevicePrimaryCtxRetain(&context, device));
	MUST(cuCtxSetCurrent(context));
	MUST(cuStreamCreateWithPriority(&stream, NON_BLOCKING_STREAM, 0));
	MUST(cuMemAlloc_v2(&scalar, sizeof(double)));
	MUST(ncclGetVersion(&version));
	MUST(ncclCommInitRank(&comm, ranks, share_id(argv[3], rank), rank));
	if (rank == 0) unlink(argv[3]);
	char text[32];
	snprintf(text, sizeof text, "%d.%d.%d", version / 10000, version / 100 % 100, version % 100);
	serve((struct contender){text, rank, ranks, load, batch, fetch});
	unload();
	MUST(ncclCommDestroy(comm));
	MUST(cuMemFree_v2(scalar));
	MUST(cuStreamDestroy_v2(stream));
	return 0;
}
