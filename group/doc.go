// Package group says who is in a job, and makes its communicators.
//
// [Init] joins the job that a launcher started, and [Run] makes one of
// goroutines. Both give the world: the group of all ranks. A [Group] has a
// communicator of all its members, one for each node and one between nodes, and
// makes further groups from a list, a colour, a [Mesh] or its survivors.
//
// The backend is nccl if every rank has a GPU of its own, otherwise shm if all
// ranks are on one machine, and otherwise ucc.
package group
