"""Requests to a worker and its replies."""

import json
import threading
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, Any

from perfgate.worker.serve import REPLY_MARK


class Channel:
    def __init__(self, requests: IO[bytes] | None, replies: IO[bytes] | None) -> None:
        assert requests and replies
        self._requests, self._replies = requests, SimpleQueue[bytes | None]()
        threading.Thread(target=self._listen, args=[replies], daemon=True).start()

    def send(self, do: str, **arguments: Any) -> None:
        with suppress(OSError):  # If it has died, `reply` says so.
            self._requests.write(json.dumps({"do": do, **arguments}).encode() + b"\n")
            self._requests.flush()

    def reply(self, timeout_s: float) -> dict[str, Any] | None:
        """None once the worker has gone. Raises queue.Empty if it hangs."""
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
