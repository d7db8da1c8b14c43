"""Times PyTorch's Gloo backend. See method.h, whose method this follows."""

import os
import socket
import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist

MIN_SECONDS = 0.015
MIN_CALLS = 2


def inputs(rank: int, start: int, count: int) -> torch.Tensor:
    return ((torch.arange(start, start + count) + rank) % 7).float()


def batch(call: Callable[[], object], calls: int) -> float:
    dist.barrier()
    start = time.perf_counter()
    for _ in range(calls):
        call()
    seconds = torch.tensor([time.perf_counter() - start], dtype=torch.float64)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return seconds.item()


def prepare(name: str, size: int) -> tuple[Callable[[], object], torch.Tensor, torch.Tensor]:
    """Returns the call, its output, and what that must hold after one call."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    block = (size // ranks & ~15) // 4
    if name == "all_reduce":  # Gloo has only the in-place form
        data = inputs(rank, 0, size // 4)
        return lambda: dist.all_reduce(data), data, sum(inputs(r, 0, size // 4) for r in range(ranks))
    send, recv = inputs(rank, 0, block * ranks), torch.empty(block * ranks)
    if name == "all_gather":
        own = send[:block]
        return lambda: dist.all_gather_into_tensor(recv, own), recv, torch.cat([inputs(r, 0, block) for r in range(ranks)])
    mine = [inputs(r, rank * block, block) for r in range(ranks)]
    if name == "reduce_scatter":
        part = recv[:block]
        return lambda: dist.reduce_scatter_tensor(part, send), part, sum(mine)
    return lambda: dist.all_to_all_single(recv, send), recv, torch.cat(mine)


def calibrate(case: str) -> tuple[Callable[[], object], int]:
    """Returns the checked call, and how many make a batch."""
    name, _, size = case.split(":")
    call, output, want = prepare(name, int(size))
    batch(call, 1)
    if not torch.equal(output, want):
        sys.exit(f"{case}: the output is wrong")
    calls = MIN_CALLS
    while batch(call, calls) < MIN_SECONDS:
        calls *= 2
    return call, calls


def main() -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    compare = socket.socket(socket.AF_UNIX)
    compare.connect(os.environ["COMPARE_SOCKET"])
    compare.sendall(f"PyTorch {torch.__version__}\n".encode())
    loaded = ""
    for case in compare.makefile():
        if case != loaded:
            loaded, (call, calls) = case, calibrate(case.strip())
        batch(call, calls // 4 + 1)
        compare.sendall(f"{batch(call, calls) / calls * 1e6:.6g}\n".encode())
    dist.destroy_process_group()


main()
