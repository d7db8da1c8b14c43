// UCC called from C, on the caller's own buffers and with no checks: the floor for
// the ucc backend. It takes RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT from
// the environment, and its cases as method.h describes.
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <ucc/api/ucc.h>
#include <unistd.h>

#include "../method.h"

static int rank, ranks;
static int *sockets; // on rank 0 to every other rank, elsewhere only to rank 0
static ucc_context_h context;
static ucc_team_h team;
static float *in, *out;

static void require(int ok, const char *what) {
	if (ok) return;
	fprintf(stderr, "rank %d: %s failed\n", rank, what);
	exit(1);
}

#define CHECK(call) require((call) == UCC_OK, #call)

static const char *variable(const char *name) {
	require(getenv(name) != NULL, name);
	return getenv(name);
}

static void put(int fd, const void *data, size_t bytes) { require(send(fd, data, bytes, 0) == (ssize_t)bytes, "send"); }
static void get(int fd, void *data, size_t bytes) { require(recv(fd, data, bytes, MSG_WAITALL) == (ssize_t)bytes, "recv"); }

static void meet(void) {
	struct addrinfo *master, hints = {.ai_socktype = SOCK_STREAM};
	require(getaddrinfo(variable("MASTER_ADDR"), variable("MASTER_PORT"), &hints, &master) == 0, "resolving MASTER_ADDR");
	sockets = calloc(ranks, sizeof *sockets);
	int on = 1, fd = socket(master->ai_family, SOCK_STREAM, 0);
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
	if (rank == 0) {
		setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
		require(bind(fd, master->ai_addr, master->ai_addrlen) == 0 && listen(fd, ranks) == 0, "listening on MASTER_PORT");
		for (int i = 1; i < ranks; i++) {
			int peer, connection = accept(fd, NULL, NULL);
			get(connection, &peer, sizeof peer);
			require(peer > 0 && peer < ranks, "reading a rank");
			sockets[peer] = connection;
		}
		close(fd);
	} else {
		for (int tries = 0; connect(fd, master->ai_addr, master->ai_addrlen) != 0; usleep(10000)) require(++tries < 3000, "reaching rank 0");
		put(sockets[0] = fd, &rank, sizeof rank);
	}
	freeaddrinfo(master);
}

// The out-of-band all-gather goes through rank 0, and is complete when it returns.
static ucc_status_t gather(void *mine, void *all, size_t bytes, void *info, void **request) {
	(void)info;
	*request = all;
	if (rank != 0) {
		put(sockets[0], mine, bytes);
		get(sockets[0], all, ranks * bytes);
		return UCC_OK;
	}
	memcpy(all, mine, bytes);
	for (int r = 1; r < ranks; r++) get(sockets[r], (char *)all + r * bytes, bytes);
	for (int r = 1; r < ranks; r++) put(sockets[r], all, ranks * bytes);
	return UCC_OK;
}

static ucc_status_t complete(void *request) {
	(void)request;
	return UCC_OK;
}

static void start(void) {
	ucc_lib_config_h lib_config;
	ucc_lib_h lib;
	ucc_lib_params_t lib_params = {.mask = UCC_LIB_PARAM_FIELD_THREAD_MODE, .thread_mode = UCC_THREAD_SINGLE};
	CHECK(ucc_lib_config_read(NULL, NULL, &lib_config));
	CHECK(ucc_init(&lib_params, lib_config, &lib));
	ucc_lib_config_release(lib_config);

	ucc_context_config_h config;
	ucc_context_params_t params = {.mask = 0};
	CHECK(ucc_context_config_read(lib, NULL, &config));
	CHECK(ucc_context_create(lib, &params, config, &context));
	ucc_context_config_release(config);

	ucc_team_params_t team_params = {
		.mask = UCC_TEAM_PARAM_FIELD_OOB | UCC_TEAM_PARAM_FIELD_ID,
		.oob = {gather, complete, complete, NULL, ranks, rank},
		.id = 1,
	};
	CHECK(ucc_team_create_post(&context, 1, &team_params, &team));
	ucc_status_t status;
	while ((status = ucc_team_create_test(team)) == UCC_INPROGRESS) ucc_context_progress(context);
	CHECK(status);
}

static void run(ucc_coll_args_t *args) {
	ucc_coll_req_h request;
	CHECK(ucc_collective_init(args, &request, team));
	CHECK(ucc_collective_post(request));
	while (ucc_collective_test(request) == UCC_INPROGRESS) CHECK(ucc_context_progress(context));
	CHECK(ucc_collective_test(request));
	CHECK(ucc_collective_finalize(request));
}

static double slowest(double seconds) {
	double max = -1;
	run(&(ucc_coll_args_t){
		.coll_type = UCC_COLL_TYPE_ALLREDUCE,
		.op = UCC_OP_MAX,
		.src.info = {&seconds, 1, UCC_DT_FLOAT64, UCC_MEMORY_TYPE_HOST},
		.dst.info = {&max, 1, UCC_DT_FLOAT64, UCC_MEMORY_TYPE_HOST},
	});
	require(max >= seconds, "a collective that UCC called a success");
	return max;
}

static double batch(struct bench_case c, long calls) {
	static const ucc_coll_type_t types[] = {UCC_COLL_TYPE_ALLREDUCE, UCC_COLL_TYPE_ALLGATHER, UCC_COLL_TYPE_REDUCE_SCATTER, UCC_COLL_TYPE_ALLTOALL};
	ucc_coll_args_t args = {
		.coll_type = types[c.collective],
		.op = UCC_OP_SUM,
		.src.info = {in, c.collective == ALL_GATHER ? c.block : c.total, UCC_DT_FLOAT32, UCC_MEMORY_TYPE_HOST},
		.dst.info = {out, c.collective == REDUCE_SCATTER ? c.block : c.total, UCC_DT_FLOAT32, UCC_MEMORY_TYPE_HOST},
	};
	slowest(0);
	double began = now();
	for (long i = 0; i < calls; i++) run(&args);
	return slowest(now() - began);
}

static void load(struct bench_case c, float *input, float *output) { (void)c, in = input, out = output; }

int main(void) {
	rank = atoi(variable("RANK"));
	ranks = atoi(variable("WORLD_SIZE"));
	meet();
	start();
	serve((struct contender){ucc_get_version_string(), rank, ranks, load, batch, NULL});
	// No rank may exit while another still needs its connections.
	char here = 0, *all = malloc(ranks);
	void *request;
	gather(&here, all, 1, NULL, &request);
	free(all);
	return 0;
}
