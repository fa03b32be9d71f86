"""Takes charge of every InferenceSession that a benchmark makes: its threads, and its profiler."""

from __future__ import annotations

import os
import time
from functools import wraps
from pathlib import Path
from typing import Any

from ..usage import own_log

DAY_NS = 86_400 * 10**9


class Sessions:
    """The InferenceSessions that a benchmark has made."""

    def __init__(self, threads: int, profile_to: str | None) -> None:
        """A session can be profiled only from its start, so `profile_to` is given before any is made."""
        self.threads = threads
        self.count = 0
        self._profile_to = profile_to
        self._profiled: list[tuple[str, Any]] = []

    def take_charge(self, ort: Any) -> None:
        original = ort.InferenceSession.__init__

        @wraps(original)
        def create(session: Any, path_or_bytes: Any, sess_options: Any = None, *others: Any, **named: Any) -> None:
            options = sess_options or ort.SessionOptions()
            is_file = isinstance(path_or_bytes, (str, os.PathLike))
            options.intra_op_num_threads = options.intra_op_num_threads or self.threads
            if self._profile_to:
                options.enable_profiling = True
                options.profile_file_prefix = f"{self._profile_to}-session{len(self._profiled)}"
            original(session, path_or_bytes, options, *others, **named)
            self.count += 1
            if is_file:
                own_log().add("read", str(Path(path_or_bytes).absolute()))
            if self._profile_to:
                options.enable_profiling = False  # The benchmark may use its options again.
                self._profiled.append((Path(path_or_bytes).name if is_file else "a model in memory", session))

        ort.InferenceSession.__init__ = create

    def end_profiles(self) -> list[dict[str, Any]]:
        found = []
        for name, session in self._profiled:
            started = session.get_profiling_start_time_ns()
            if abs(time.time_ns() - started) > DAY_NS:  # Outside Linux, the runtime reads the steady clock.
                started += time.time_ns() - time.perf_counter_ns()
            if (path := Path(session.end_profiling())).is_file():
                found.append({"name": name, "startNs": started, "profile": path.read_text("utf-8", "replace")})
                path.unlink()
        self._profiled = []
        return found
