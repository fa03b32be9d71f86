"""Turns OpenVINO's counters, which are means since compilation, into each run's times."""

from __future__ import annotations

from typing import Callable

from ..timeline import Call

# A mean is in whole microseconds, so after n runs a layer's total is known to n of them. Runs are pooled until they
# have taken this many times as long.
PRECISION = 50


class Counters:
    """Collects the runs of one request. `read` gives the mean microseconds of each layer that has run."""

    def __init__(self, read: Callable[[], dict[str, float]]) -> None:
        self._read = read
        self._totals_us: dict[str, float] = {}
        self._pooled_ns: list[int] = []  # The runs since the last reading.
        self.runs: list[Call] = []  # Each with a call of every layer, by its name.

    def add_run(self, took_ns: int) -> None:
        self._pooled_ns.append(took_ns)
        if not self.runs or sum(self._pooled_ns) >= PRECISION * 1000 * (len(self.runs) + len(self._pooled_ns)):
            self.take_reading()

    def take_reading(self) -> None:
        """Divides what each layer has added among the runs since the last reading, by their lengths."""
        if not self._pooled_ns:
            return
        count, whole_ns = len(self.runs) + len(self._pooled_ns), max(1, sum(self._pooled_ns))
        totals_us = {name: mean * count for name, mean in self._read().items()}
        added_ns = {name: 1000 * max(0, total - self._totals_us.get(name, 0)) for name, total in totals_us.items()}
        whole_ns = max(whole_ns, round(sum(added_ns.values())))
        for took_ns in self._pooled_ns:
            run = Call("run", 0, 0, None, took_ns)
            run.inner = [Call(name, 0, 0, None, int(own * took_ns / whole_ns)) for name, own in added_ns.items()]
            self.runs.append(run)
        self._totals_us, self._pooled_ns = totals_us, []
