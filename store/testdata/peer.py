"""PyTorch's side of the tests: a client of the Go server, then a host of the Go client.

Usage: peer.py GO_PORT, with listening sockets as descriptors 3, 4 and 5.
"""

import socket
import sys
import threading
from datetime import timedelta

from torch.distributed import DistError, PrefixStore, TCPStore

PATIENCE = timedelta(minutes=2)


def client():
    return TCPStore("127.0.0.1", int(sys.argv[1]), 2, False, PATIENCE)


def host(fd, world_size, libuv):
    listener = socket.socket(fileno=fd)
    listener.setblocking(not libuv)
    port = listener.getsockname()[1]
    return TCPStore("127.0.0.1", port, world_size, True, PATIENCE, master_listen_fd=listener.detach(), use_libuv=libuv)


s = client()
assert s.get("from go") == b"\x00\xff"
PrefixStore("p", s).set("k", "from python")
assert (s.add("n", 5), s.add("n", -7), s.get("n")) == (5, -2, b"-2")
assert (s.compare_set("c", "", "a"), s.compare_set("c", "x", "b"), s.compare_set("c", "a", "b")) == (b"a", b"a", b"b")
s.append("c", "c")
s.multi_set(["x", "y"], ["1", ""])
assert s.multi_get(["c", "x", "y"]) == [b"bc", b"1", b""]
assert s.check(["x", "y"]) and not s.check(["x", "z"])
assert s.delete_key("y") and not s.delete_key("y")
assert s.num_keys() == 6  # with the count of workers
assert {"from go", "p/k", "n", "c", "x"} <= set(s.list_keys())
try:
    s.wait(["never"], timedelta(milliseconds=50))
    sys.exit("a wait for an absent key ended")
except DistError:
    pass
s.set("big", b"b" * (8 << 20))
assert s.get("big") == b"b" * (8 << 20)
threading.Timer(0.05, lambda: client().queue_push("q", "item")).start()
assert s.queue_pop("q") == b"item" and s.queue_len("q") == 0
threading.Timer(0.05, lambda: client().barrier("both", 2, PATIENCE)).start()
s.barrier("both", 2, PATIENCE)

hosts = [host(3, None, True)]
for fd, libuv in (4, True), (5, False):
    h = host(fd, 2, libuv)  # returns once the Go client has counted itself
    hosts.append(h)
    h.set("answer", h.get("question")[::-1])
    h.wait(["deleted"])
    assert not h.check(["question"])
s.get("finished")
