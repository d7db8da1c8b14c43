// Times an MPI library's collectives. See method.h.
#include <mpi.h>

#include "method.h"

static float *send, *recv;

static double batch(struct bench_case c, long calls) {
	MPI_Comm world = MPI_COMM_WORLD;
	MPI_Barrier(world);
	double start = now();
	for (long i = 0; i < calls; i++) {
		switch (c.collective) {
		case ALL_REDUCE: MPI_Allreduce(send, recv, c.total, MPI_FLOAT, MPI_SUM, world); break;
		case ALL_GATHER: MPI_Allgather(send, c.block, MPI_FLOAT, recv, c.block, MPI_FLOAT, world); break;
		case REDUCE_SCATTER: MPI_Reduce_scatter_block(send, recv, c.block, MPI_FLOAT, MPI_SUM, world); break;
		case ALLTOALL: MPI_Alltoall(send, c.block, MPI_FLOAT, recv, c.block, MPI_FLOAT, world); break;
		}
	}
	double seconds = now() - start;
	MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, world);
	return seconds;
}

int main(int argc, char **argv) {
	int rank, ranks, length;
	char version[MPI_MAX_LIBRARY_VERSION_STRING];
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	MPI_Get_library_version(version, &length);
	if (rank == 0) printf("version %.*s\n", (int)strcspn(version, ",\n"), version);
	for (int i = 1; i < argc; i++) {
		struct bench_case c = parse_case(argv[i], rank, ranks);
		size_t bytes = (c.total * sizeof(float) + 4096) & ~(size_t)4095;
		send = aligned_alloc(4096, bytes), recv = aligned_alloc(4096, bytes);
		for (size_t j = 0; j < c.total; j++) send[j] = input(rank, j), recv[j] = -1;
		measure(argv[i], c, batch);
		check_output(argv[i], c, recv);
		free(send), free(recv);
	}
	return MPI_Finalize();
}
