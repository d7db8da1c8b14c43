// Asking about a communicator, and ending it.
#include <unistd.h>

#include "nccl/comm.h"

namespace sim {
namespace {

ncclResult_t query(const char* symbol, ncclComm_t handle, int* value, int Comm::*field) {
  return nccl_call(symbol, handle, 0, [&] {
    CommPtr comm = ready_comm(handle);
    check_argument(value, "the result's address is NULL");
    *value = (*comm).*field;
  });
}

Step kernels_over(const Comm& comm) {
  return request(comm.kernels->last) ? Step::Done : BLOCKED("the operations of rank %d to end", comm.rank);
}

Step graphs_gone(const Comm& comm) {
  return comm.graphs.use_count() == 1 ? Step::Done : BLOCKED("the graphs that captured its operations to be destroyed");
}

// The proxy threads of one host's processes stop together.
Step quiesce(const Comm& comm) {
  if (!comm.clique.attached()) return Step::Done;
  if (kernels_over(comm) != Step::Done || graphs_gone(comm) != Step::Done) return Step::Blocked;
  comm.self().leaving = 1;
  return all_ranks(comm, "finalize, destroy or abort", [&](int r) {
    const Member& other = comm.clique.member(r);
    return other.leaving || other.pid == getpid() || other.host != comm.self().host;
  });
}

// Freeing a communicator's buffers waits for all other work on its device.
void free_buffers(Comm& comm) {
  release(comm);
  await_devices(only(comm.device));
  await([&] { return graphs_gone(comm); });
}

}  // namespace

SIM_EXPORT ncclResult_t ncclCommCount(const ncclComm_t comm, int* count) { return query(__func__, comm, count, &Comm::size); }

SIM_EXPORT ncclResult_t ncclCommUserRank(const ncclComm_t comm, int* rank) { return query(__func__, comm, rank, &Comm::rank); }

SIM_EXPORT ncclResult_t ncclCommCuDevice(const ncclComm_t comm, int* device) { return query(__func__, comm, device, &Comm::device); }

SIM_EXPORT ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* state) {
  return nccl_call(__func__, handle, 0, [&] {
    CommPtr comm = comms.get(handle);
    check_argument(state, "asyncError is NULL");
    *state = observe(*comm);
  });
}

SIM_EXPORT ncclResult_t ncclCommFinalize(ncclComm_t handle) {
  return nccl_call(__func__, handle, kGrouped, [&] {
    if (!handle) return;
    CommPtr comm = ready_comm(handle);
    check_argument(!comm->finalized && !comm->revoked, "the communicator is finalized or revoked");
    add_to_group(Setup{comm, [comm] { return quiesce(*comm); }});
    comm->finalized = true;
  });
}

SIM_EXPORT ncclResult_t ncclCommRevoke(ncclComm_t handle, int flags) {
  return nccl_call(__func__, handle, kGrouped, [&] {
    if (!handle) return;
    check_argument(flags == 0, "revokeFlags is not 0");
    CommPtr comm = ready_comm(handle);
    check_argument(!comm->finalized && !comm->revoked, "the communicator is finalized or revoked");
    add_to_group(Setup{comm, [comm] { return kernels_over(*comm); }});
    comm->revoked = comm->stopped = true;
    comm->self().leaving = 1;
  });
}

SIM_EXPORT ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  return nccl_call(__func__, handle, kGrouped | kReleases, [&] {
    if (!handle) return;
    CommPtr comm = ready_comm(handle);
    if (comm->open_group) refuse(ncclInvalidUsage, "group", "the open group has calls on this communicator");
    if (!comm->registrations.empty() || !comm->windows.empty()) violation("order", "buffers or windows are still registered");
    comms.take(handle);
    add_to_group(Teardown{[comm] { comm->self().leaving = 1; },
                          [comm] {
                            await([&] { return comm->revoked ? Step::Done : quiesce(*comm); });
                            free_buffers(*comm);
                          }});
  });
}

SIM_EXPORT ncclResult_t ncclCommAbort(ncclComm_t handle) {
  return nccl_call(__func__, handle, kGrouped | kReleases, [&] {
    if (!handle) return;
    CommPtr comm = comms.get(handle);
    // A blocking communicator has no other way out of a call that waits for a dead peer.
    if (comm->open_group && !(comm->blocking && comm->job)) {
      refuse(ncclInvalidUsage, "thread", "a thread is in a call or a group on this communicator");
    }
    comms.take(handle);
    add_to_group(Teardown{[comm] {
                            comm->stopped = true;
                            cancel_job(*comm);
                          },
                          [comm] { free_buffers(*comm); }});
  });
}

}  // namespace sim
