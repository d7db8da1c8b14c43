// A driver and an NCCL that do nothing, to time the binding alone.
#include <stddef.h>

static __thread void *current;

int cuInit(unsigned flags) { return 0; }
int cuDeviceGetCount(int *n) { return *n = 1, 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) { return *value = 9, 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return *context = (void *)16, 0; }
int cuCtxGetCurrent(void **context) { return *context = current, 0; }
int cuCtxSetCurrent(void *context) { return current = context, 0; }

typedef struct { char bytes[128]; } id;

int ncclGetVersion(int *version) { return *version = 21800, 0; }
int ncclCommInitRankConfig(void **comm, int size, id id, int rank, void *config) { return *comm = (void *)16, 0; }
int ncclAllReduce(const void *send, void *recv, size_t n, int type, int op, void *comm, void *stream) { return 0; }
