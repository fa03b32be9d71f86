"""The trace of a Python benchmark, with PyTorch's inside."""

import io
import json

import pytest

from perfgate.traces import python

PYTORCH_ZERO_NS, START_NS, LINES = 17 * 10**17, 17 * 10**17 + 5 * 10**9, (7, 8, 9)


def traced(lead_in_us, clock_error_us):
    """Each of three lines takes 100 µs in each of two runs, and calls an op that is named after it."""

    def event(category, name, start_us, length_us):
        return {"ph": "X", "cat": category, "name": name, "ts": start_us, "dur": length_us}

    theirs, runs = [], []
    for number, (start, lead_in) in enumerate([(2000, lead_in_us), (4000, 10)]):
        runs.append(event("run", "run", start, 300))
        start += (START_NS - PYTORCH_ZERO_NS) // 1000 + clock_error_us
        theirs.append(event("user_annotation", f"ProfilerStep#{number}", start - lead_in, lead_in + 310))
        theirs += [event("cpu_op", f"op{line}", start + 100 * n + 40, 20) for n, line in enumerate(LINES)]
    # The traced run is longer.
    runs[0]["dur"], theirs[0]["dur"] = 1000, lead_in_us + 1010
    return {
        "perfgatePythonTrace": 1,
        "startNs": START_NS,
        "intervalNs": 200_000,
        "traceEvents": runs,
        "positions": [{"function": ["f", "a.py:1"], "file": "a.py", "line": line, "module": None} for line in LINES],
        "steps": [[2_000_000 + 100_000 * n, 100_000, n, True] for n in range(3)],
        "pytorch": json.dumps({"baseTimeNanoseconds": PYTORCH_ZERO_NS, "traceEvents": theirs}),
        "sessions": [],
    }


@pytest.mark.parametrize("clock_error_us", [0, -300, 300, 10**7])
@pytest.mark.parametrize("lead_in_us", [10, 1300])
def test_an_op_gets_its_own_line_however_long_the_first_step_takes_to_begin(lead_in_us, clock_error_us):
    (trace,) = python.read(io.BytesIO(json.dumps(traced(lead_in_us, clock_error_us)).encode()))
    lines = {(node.op, node.origin.frames[-1].line) for node in trace.nodes if node.provider == "cpu"}
    assert lines == {(f"op{line}", line) for line in LINES}
