"""Made-up traces whose nodes have origins, taken through the real normalizer."""

from typing import NamedTuple

import numpy as np

from perfgate.judge.evidence import Series
from perfgate.measures import LATENCY
from perfgate.normalize.reduce import normalize
from perfgate.normalize.sample import Sample
from perfgate.normalize.source import Source
from perfgate.traces.origin import Frame, Origin
from perfgate.traces.trace import Node, Trace


class Call(NamedTuple):
    op: str
    us: float
    module: str | None = None
    line: int = 0
    lines: list[str] = []  # noqa: RUF012
    shape: str = "float[8]"
    name: str = ""


def trace_of(runs, outside_us=0):
    trace, now = Trace("onnxruntime"), 0
    for calls in runs:
        start = now = now + 1000
        for call in calls:
            frames = (Frame("/elsewhere/src/net.py", call.line, call.lines[call.line - 1]),) if call.line else ()
            node = Node(
                "op", call.op, "CPUExecutionProvider", call.shape, call.name or call.op, Origin(call.module, frames)
            )
            trace.add(node, 1, now, round(call.us * 1000))
            now += round(call.us * 1000)
        now += round(outside_us * 1000)
        trace.runs.add(1, start, now - start)
    return trace


def traced_sample(runs, outside_us=0, timed=1.0, latency_us=None):
    profile = normalize(trace_of(runs, outside_us), 0)
    return Sample({LATENCY: np.full(4, (latency_us or profile.run_us.mean()) * timed)}, profile)


def source_of(lines):
    return Source({"src/net.py": "\n".join(lines).encode()}.get)


def side(calls, lines=(), noise=0.002, seed=0, outside_us=0, timed=1.0):
    """Five processes of four runs. Only the profiles are noisy."""
    random, latency_us = np.random.default_rng(seed), sum(call.us for call in calls) + outside_us

    def run():
        return [call._replace(us=call.us * random.lognormal(0, noise)) for call in calls]

    samples = [traced_sample([run() for _ in range(4)], outside_us, timed, latency_us) for _ in range(5)]
    return Series(samples, source=source_of(lines))
