"""Samples the processes that a benchmark forks, such as a DataLoader's workers, for the time that it waits for them."""

from __future__ import annotations

import json
import os
import sys
import threading
import time
from bisect import bisect
from contextlib import suppress
from io import FileIO
from pathlib import Path
from types import FrameType
from typing import Tuple

from ..clocks import time_ns
from .positions import Position, Positions, collector_paused, stack_of

INTERVAL_S = 0.001
RECENT_NS = 10_000_000
MAX_SAMPLES = 200_000
WAITS_FOR_CHILDREN = ("torch.utils.data.", "multiprocessing.", "concurrent.futures.")
Sample = Tuple[int, int, float, Position]


class Children:
    """Has every later fork append its samples to one file. Only a process that is never timed makes one."""

    def __init__(self, root: Path, log: str) -> None:
        self._root = root
        self._log = Path(log)
        os.register_at_fork(after_in_child=self._start)

    def _start(self) -> None:
        inherited = set(stack_of(sys._getframe()))
        threading.Thread(target=self._sample, args=[threading.get_ident(), inherited], daemon=True).start()

    def _sample(self, watched: int, inherited: set[FrameType]) -> None:
        """The `inherited` frames are those of the parent, which never go on here."""
        positions = Positions(self._root, None)
        sys.setswitchinterval(INTERVAL_S)
        with FileIO(self._log, "a") as log:
            for _ in range(MAX_SAMPLES):
                time.sleep(INTERVAL_S)
                with collector_paused():
                    stack = stack_of(sys._current_frames().get(watched))
                    position = positions.of(frame for frame in stack if frame not in inherited)
                if position.function:
                    log.write(f"{json.dumps([time_ns(), position.function, position.lines])}\n".encode())

    def in_place_of_waits(self, samples: list[Sample]) -> list[Sample]:
        """Moves each sample of a wait to the line that a child was last seen at, if one was working about then."""
        seen = []
        with suppress(OSError):
            seen = sorted(map(json.loads, self._log.read_bytes().split(b"\n")[:-1]))
        moments = [moment for moment, *_ in seen]

        def moved(due_ns: int, at: Position) -> Position:
            latest = bisect(moments, due_ns) - 1
            is_waiting = (at.callee or "").startswith(WAITS_FOR_CHILDREN)
            if not (is_waiting and latest >= 0 and due_ns - moments[latest] < RECENT_NS):
                return at
            _, function, lines = seen[latest]
            return Position(tuple(function), (*map(tuple, lines), *at.lines))

        return [(*sample[:3], moved(sample[0], sample[3])) for sample in samples]
