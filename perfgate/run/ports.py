"""Finds free ports for servers, and notices when two sides use one port."""

import socket
from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress

import psutil

from perfgate.normalize.sample import Role
from perfgate.run.side import SideError
from perfgate.worker.python.own_files import is_local

LOOPBACK = "127.0.0.1"


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)]


def refuse_a_shared_port(workers: Mapping[Role, int], connected_to: Mapping[Role, Collection[int]]) -> None:
    """Raises SideError if one side's processes use a port on which another's listen. `workers` gives process ids."""
    listening, used = {role: set[int]() for role in workers}, {r: set(connected_to.get(r, ())) for r in workers}
    for role, pid in workers.items():
        with suppress(psutil.Error):
            for process in (worker := psutil.Process(pid), *worker.children(recursive=True)):
                with suppress(psutil.Error):
                    sockets = process.net_connections("tcp")
                    listening[role] |= {each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN}
                    used[role] |= {each.raddr.port for each in sockets if each.raddr and is_local(each.raddr.ip)}
    for role, other in ((role, other) for role in workers for other in workers if role != other):
        for port in sorted(used[role] & listening[other]):
            raise SideError(
                Role.HEAD,
                f"the {role} connected to the {other}'s server on port {port}, so both sides would run the same. "
                "Start the server with `server:`, which gives each side its own port, or have setup choose a free one",
            )
