"""The command that starts a worker, and the pipes to it."""

import json
import threading
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, Any

import perfgate.worker
from perfgate.worker.contract import REPLY_MARK

# Imports the worker's folder under a name that no user's module has, and leaves the rest of perfgate out of reach.
BOOTSTRAP = """
import importlib.util, sys
sys.path[:] = filter(None, sys.path)
spec = importlib.util.spec_from_file_location("perfgate_worker", sys.argv[1])
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
importlib.import_module("perfgate_worker.serve").main()
"""


def worker_command(python: str) -> list[str]:
    return [python, "-X", "utf8", "-c", BOOTSTRAP, perfgate.worker.__file__]


class Channel:
    """Sends a worker JSON requests, and collects its replies on a thread so that waiting can time out."""

    def __init__(self, requests: IO[bytes] | None, replies: IO[bytes] | None) -> None:
        assert requests and replies
        self._requests, self._replies = requests, SimpleQueue[bytes | None]()
        threading.Thread(target=self._listen, args=[replies], daemon=True).start()

    def send(self, do: str, **arguments: Any) -> None:
        with suppress(OSError):  # If it has died, `reply` says so.
            self._requests.write(json.dumps({"do": do, **arguments}).encode() + b"\n")
            self._requests.flush()

    def reply(self, timeout_s: float) -> dict[str, Any] | None:
        """Gives the next reply, or None once the worker has gone. Raises queue.Empty if it hangs."""
        line = self._replies.get(timeout=timeout_s)
        if line is None:
            self._replies.put(None)
        return None if line is None else dict(json.loads(line))

    def _listen(self, replies: IO[bytes]) -> None:
        mark = REPLY_MARK.encode()
        with suppress(OSError, ValueError):
            for line in replies:
                if line.startswith(mark):
                    self._replies.put(line[len(mark) :])
        self._replies.put(None)
