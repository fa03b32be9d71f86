"""Typed requests to a worker, and the pipes that carry them."""

import json
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from queue import SimpleQueue
from typing import IO, Any, Concatenate, Generic, ParamSpec, TypeVar, get_type_hints

import msgspec

import perfgate.worker
from perfgate.run.side import Side, WorkerLaunch
from perfgate.system.scratch import child_environment
from perfgate.worker.contract import REPLY_MARK, WorkerError, Workload
from perfgate.worker.serve import Requests

# Imports the worker's folder under a name that no user's module has, and leaves the rest of perfgate out of reach.
BOOTSTRAP = """
import importlib.util, sys
sys.path[:] = filter(None, sys.path)
spec = importlib.util.spec_from_file_location("perfgate_worker", sys.argv[1])
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
importlib.import_module("perfgate_worker.serve").main()
"""

Arguments = ParamSpec("Arguments")
Owner = TypeVar("Owner", Requests, Workload)
Reply = TypeVar("Reply")
_type_hints = cache(get_type_hints)


def command_of(side: Side) -> tuple[list[str], dict[str, str]]:
    """Returns the command line and the variables of a side's worker."""
    arguments = ["-X", "utf8", "-c", BOOTSTRAP, perfgate.worker.__file__]
    if side.launched_as(WorkerLaunch).is_perfgates:
        # A pool of threads would forbid a fork.
        return [sys.executable, *arguments], child_environment() | {"OPENBLAS_NUM_THREADS": "1"}
    return [side.interpreter, *arguments], dict(side.env)


@dataclass(frozen=True)
class Call(Generic[Reply]):
    """One request, with the type of its reply."""

    name: str
    arguments: tuple[Any, ...] = field(repr=False)
    reply_type: type[Reply]


def call(
    method: Callable[Concatenate[Owner, Arguments], Reply], *arguments: Arguments.args, **_: Arguments.kwargs
) -> Call[Reply]:
    """Makes a request from a method of the worker's `Requests` or `Workload`, and its positional arguments."""
    return Call(method.__name__, arguments, _type_hints(method)["return"])


class Channel:
    """Sends a worker requests, and collects its replies on a thread so that waiting can time out."""

    def __init__(self, requests: IO[bytes] | None, replies: IO[bytes] | None) -> None:
        assert requests and replies
        self._requests = requests
        self._replies = SimpleQueue[bytes]()
        self._unread = 0  # Every request has one reply.
        threading.Thread(target=self._listen, args=[replies], daemon=True).start()

    def send(self, request: Call[Any]) -> None:
        self._unread += 1
        with suppress(OSError):  # If it has died, `reply` says so.
            self._requests.write(json.dumps([request.name, request.arguments]).encode() + b"\n")
            self._requests.flush()

    def reply(self, request: Call[Reply], timeout_s: float) -> Reply:
        """Reads the latest request's reply. Raises WorkerError if it failed, Empty if it hangs, EOFError if it died."""
        while self._unread:
            line = self._replies.get(timeout=timeout_s)
            if not line:
                self._replies.put(line)
                raise EOFError
            self._unread -= 1
        message = json.loads(line)
        if "error" in message:
            raise WorkerError(message["error"])
        return msgspec.convert(message["reply"], request.reply_type)

    def _listen(self, replies: IO[bytes]) -> None:
        mark = REPLY_MARK.encode()
        with suppress(OSError, ValueError):
            for line in replies:
                if line.startswith(mark):
                    self._replies.put(line[len(mark) :])
        self._replies.put(b"")
