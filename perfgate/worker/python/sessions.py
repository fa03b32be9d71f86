"""Takes charge of every InferenceSession that a benchmark makes: its threads, and its profiler."""

from __future__ import annotations

import os
import time
from functools import wraps
from pathlib import Path
from typing import Any

DAY_NS = 86_400 * 10**9


class Sessions:
    """The InferenceSessions that a benchmark has made."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._profile_to: str | None = None
        self.models: list[str] = []  # The files that were loaded.
        self._profiled: list[tuple[str, Any]] = []

    def profile_to(self, path: str | None) -> None:
        """Has the sessions that are made from now on write profiles, or not."""
        self._profile_to = path

    def take_charge(self, ort: Any) -> None:
        original = ort.InferenceSession.__init__

        @wraps(original)
        def create(session: Any, path_or_bytes: Any, sess_options: Any = None, *others: Any, **named: Any) -> None:
            options, is_file = sess_options or ort.SessionOptions(), isinstance(path_or_bytes, (str, os.PathLike))
            options.intra_op_num_threads = options.intra_op_num_threads or self.threads
            if self._profile_to:
                options.enable_profiling = True
                options.profile_file_prefix = f"{self._profile_to}-session{len(self._profiled)}"
            original(session, path_or_bytes, options, *others, **named)
            self.models += [os.fspath(path_or_bytes)] if is_file else []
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
        self._profiled, self._profile_to = [], None
        return found
