"""Makes workers by forking one that has imported the runtime, which is far quicker than starting an interpreter."""

from __future__ import annotations

import ctypes
import os
import pickle
import sys
import tempfile
import threading
from typing import Callable, TypeVar, cast

from .tasks import descendants, thread_ids
from .usage import own_log

Done = TypeVar("Done")
PR_SET_CHILD_SUBREAPER = 36
OWN_DESCRIPTORS = 7  # The standard three, the channel's two, the null device, and the one that lists them.


def can_fork() -> bool:
    """Whether it has no thread, child, device or open file, which a fork would lose or would share."""
    is_alone = len(thread_ids()) == 1 and not any(descendants(os.getpid()))
    return is_alone and len(os.listdir("/proc/self/fd")) <= OWN_DESCRIPTORS  # noqa: PTH208


def fork(requests: str, replies: str, log: str, request_descriptor: int, reply_descriptor: int) -> int:
    """Gives the child's process id, or 0 in the child, which then speaks through the two named pipes."""
    ends = {request_descriptor: os.open(requests, os.O_RDONLY), reply_descriptor: os.open(replies, os.O_WRONLY)}
    ends[1] = ends[2] = os.open(log, os.O_WRONLY | os.O_APPEND)
    child = os.fork()
    if child:
        os.setpgid(child, child)  # So that it can be stopped and ended with all that it starts.
    else:
        for place, end in ends.items():
            os.dup2(end, place, inheritable=place in (1, 2))
    for end in set(ends.values()):
        os.close(end)
    return child


def can_fork_a_case() -> bool:
    """A fork lacks the other threads, and outside Linux the system's libraries may not survive one."""
    return sys.platform == "linux" and threading.active_count() == 1


def in_a_child(work: Callable[[], Done]) -> Done:
    """Does some work in a fork, so that it leaves nothing in this process. If it cannot fork, it does it here."""
    if not can_fork_a_case():
        return work()
    with tempfile.TemporaryFile() as answer:
        if not (child := os.fork()):
            try:
                pickle.dump(work(), answer)
                answer.flush()
                own_log().add_modules()
            finally:
                os._exit(0)
        status = reap(child, waits=True) or 0
        if not answer.tell():  # The gate then reports how it ended.
            os.kill(os.getpid(), -min(status, 0))
            os._exit(status)
        answer.seek(0)
        return cast(Done, pickle.load(answer))


def adopt_orphans() -> None:
    """Makes this process a subreaper, so that daemonised children stay its descendants."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def reap(child: int, waits: bool) -> int | None:
    """Its exit status as `subprocess` gives it, or None if it is still running."""
    ended, status = os.waitpid(child, 0 if waits else os.WNOHANG)
    if not ended:
        return None
    return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
