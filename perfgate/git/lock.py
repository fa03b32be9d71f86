"""Lets one run at a time work in a checkout. Two would share builds and baselines, and disturb each other."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from perfgate.git.repository import Repository

WAITING = "waiting for another perfgate run in this repository"


@contextmanager
def exclusive(repository: Repository, announce: Callable[[str], None]) -> Iterator[None]:
    with ExitStack() as held:
        if sys.platform == "win32":
            from filelock import FileLock, Timeout

            lock = FileLock(repository.root / repository.text("rev-parse", "--git-path", "perfgate.lock"))
            try:
                held.enter_context(lock.acquire(blocking=False))
            except Timeout:
                announce(WAITING)
                held.enter_context(lock)
        else:
            import fcntl

            # Locking the folder itself leaves no file behind, and works in a read-only checkout.
            folder = os.open(repository.root, os.O_RDONLY)
            held.callback(os.close, folder)
            with suppress(OSError):  # Some network file systems cannot lock a folder.
                try:
                    fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    announce(WAITING)
                    fcntl.flock(folder, fcntl.LOCK_EX)
        yield
