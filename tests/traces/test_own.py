import json
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfgate.errors import PerfgateError
from perfgate.normalize.reduce import normalize
from perfgate.traces.formats import load_trace
from perfgate.traces.trace import Trace
from perfgate.worker.lite.graph import Graph
from perfgate.worker.lite.trace_writer import TraceWriter
from perfgate.worker.timeline import Call
from tests import tflite_models as models

US = 1000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("litert")


@pytest.fixture(scope="module")
def write(folder):
    graph = Graph(str(models.loop(folder / "loop.tflite", 1)))

    def write(*runs):
        recording = TraceWriter("litert", True, graph, str(folder / "written"))
        for run in runs:
            recording.add(run)
        return Path(recording.write(lambda tensor: tensor.stored_shape))

    return write


@pytest.fixture(scope="module")
def valid(write):
    return write(looping_run(5000 * US), looping_run(6000 * US)).read_bytes()


def call(name, subgraph, index, start_ns, duration_ns, *inner):
    made = Call(name, subgraph, index, start_ns, duration_ns)
    made.inner.extend(inner)
    return made


def looping_run(start):
    loop = call(
        *("WHILE", 0, 0, start + US, 60 * US),
        call("LESS", 1, 0, start + 2 * US, 3 * US),
        call("TanH (NC)", 2, 0, None, 20 * US),
        call("Copy (NC)", 2, 1, None, 0),
        call("L2_NORMALIZATION", 2, 1, start + 30 * US, 7 * US),
    )
    return call("run", 0, 0, start, 100 * US, loop, call("Abs (NC)", 0, 0, None, 9 * US))


def load(folder, data):
    (folder / "given.json").write_bytes(data)
    return load_trace(folder / "given.json")


def test_a_written_trace_reads_back_with_the_self_time_of_each_op(folder, valid):
    profile = normalize(load(folder, valid), 0)
    assert (profile.source, profile.run_us.tolist()) == ("litert", [100, 100])
    assert {key[1:4]: group.times_us.tolist() for key, group in profile.groups.items()} == {
        ("WHILE", "builtin", "int32[1], float[16,64] -> int32[1], float[16,64]"): [30, 30],
        ("LESS", "builtin", "int32[1], int32[1] -> bool[1]"): [3, 3],
        ("TanH (NC)", "xnnpack", ""): [20, 20],
        ("Copy (NC)", "xnnpack", ""): [0, 0],
        ("L2_NORMALIZATION", "builtin", "float[16,64] -> float[16,64]"): [7, 7],
        ("Abs (NC)", "xnnpack", ""): [9, 9],
    }


def test_the_file_is_a_chrome_trace_of_complete_events(valid):
    file = json.loads(valid)
    assert next(iter(file.items())) == ("perfgateTrace", 1)
    assert file["traceEvents"][0] == {"ph": "X", "pid": 1, "tid": 1, "ts": 0, "dur": 100, "cat": "run", "name": "run"}
    assert {event["ph"] for event in file["traceEvents"]} == {"X"}


@given(st.lists(st.tuples(st.none() | st.integers(0, 9), st.integers(0, 4)), min_size=1), st.integers(0, 20))
def test_calls_side_by_side_never_touch_and_stay_in_their_run(write, times, run_us):
    def run():
        ops = (call("ABS", 0, 1, start and start * US, duration * US) for start, duration in times)
        return call("run", 0, 0, 0, run_us * US, *ops)

    trace = load_trace(write(run(), run()))
    edges = []
    for number, (run_start, run_ns) in enumerate(zip(trace.runs.start_ns, trace.runs.duration_ns, strict=True)):
        edges.append((run_start, run_start))
        for event in range(number * len(times), (number + 1) * len(times)):
            start = trace.events.start_ns[event]
            edges.append((start, start + trace.events.duration_ns[event]))
        edges.append((run_start + run_ns, run_start + run_ns))
        assert 0 <= run_ns - run_us * US <= len(times) + 1
    assert all(before[1] < after[0] for before, after in pairwise(edges))


def test_a_trace_that_was_reformatted_still_reads(folder, valid):
    assert len(load(folder, json.dumps(json.loads(valid), indent=2).encode("utf-16")).events) == 12


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"perfgateTrace": 1', b'"perfgateTrace": 2', "not in format 1.*Upgrade perfgate"),
        (b"\n]}\n", b"", "damaged or cut off"),
        (b'"dur": 60.000', b'"dur": -1', r"the op 'WHILE' is damaged.*dur"),
        (b'"dur": 60.000', b'"dur": 1e300', r"the op 'WHILE' is damaged.*dur"),
        (b'"litert"', b'"other"', "damaged, or is of a runtime"),
    ],
)
def test_a_damaged_trace_says_what_is_wrong(folder, valid, old, new, message):
    with pytest.raises(PerfgateError, match=message):
        load(folder, valid.replace(old, new))


def test_odd_events_that_are_no_ops_are_left_out_and_only_a_lost_run_is_a_defect(folder, valid):
    file = json.loads(valid)
    run = file["traceEvents"][0]
    file["traceEvents"] += [{"ph": "M", "name": "thread_name"}, run | {"cat": "gpu"}, run | {"dur": -1}]
    trace = load(folder, json.dumps(file).encode())
    assert (len(trace.events), len(trace.runs)) == (12, 2)
    assert trace.defects == ["Left out 1 damaged event of runs or device work."]
    assert "1 unreadable event" in trace.warnings[-2]
    assert "does not know (gpu)" in trace.warnings[-1]


@given(st.sampled_from([b"", b'{"perfgateTrace": 1, ']), st.binary())
def test_any_bytes_give_a_trace_or_a_perfgate_error(folder, opening, data):
    with suppress(PerfgateError):
        assert isinstance(load(folder, opening + data), Trace)


PIECES = st.binary(max_size=4) | st.sampled_from([b"9" * 25, b"-", b"null", b"[" * 5000, b"\\ud800", b"e400"])


@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 8), PIECES), min_size=1, max_size=3))
def test_a_mutated_trace_gives_a_profile_or_a_perfgate_error(folder, valid, edits):
    data = bytearray(valid)
    for place, removed, piece in edits:
        start = int(place * len(data))
        data[start : start + removed] = piece
    with suppress(PerfgateError):
        assert normalize(load(folder, bytes(data))).runs > 0
