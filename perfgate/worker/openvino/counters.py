"""Turns OpenVINO's counters, which are means since compilation, into each run's times."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Callable, Iterator

from .layers import Layer

# A mean is in whole microseconds, so after n runs a layer's total is known to n of them. Runs are pooled until they
# have taken this many times as long.
PRECISION = 50
GAP_NS = 1000


class Counters:
    """Collects the runs of one request. `read` gives the mean microseconds of each layer that has run."""

    def __init__(self, read: Callable[[], dict[str, float]]) -> None:
        self._read = read
        self._totals_us: dict[str, float] = {}
        self._pooled_ns: list[int] = []  # The runs since the last reading.
        self.runs: list[tuple[int, dict[str, float]]] = []  # Each one's nanoseconds, in all and by layer.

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
        self.runs += [(ns, {name: own * ns / whole_ns for name, own in added_ns.items()}) for ns in self._pooled_ns]
        self._totals_us, self._pooled_ns = totals_us, []

    def write(self, path: Path, layers: dict[str, Layer], device: str) -> None:
        events = list(self._events(layers, device))
        path.write_text(json.dumps({"perfgateTrace": 1, "source": "openvino", "traceEvents": events}), "ascii")

    def _events(self, layers: dict[str, Layer], device: str) -> Iterator[dict[str, Any]]:
        def event(category: str, name: str, start_ns: int, took_ns: int, **args: str) -> dict[str, Any]:
            times = {"ts": start_ns / 1000, "dur": took_ns / 1000}
            return {"ph": "X", "pid": 1, "tid": 1, "cat": category, "name": name, **times, "args": args}

        run_start_ns = 0
        for took_ns, by_layer in self.runs:
            yield event("run", "run", run_start_ns, took_ns)
            start_ns, run_start_ns = run_start_ns, run_start_ns + took_ns + GAP_NS
            for name, own_ns in by_layer.items():
                layer = layers[name]
                yield event("op", layer.op, start_ns, int(own_ns), provider=device, shape=layer.shape, node=layer.label)
                start_ns += int(own_ns)
