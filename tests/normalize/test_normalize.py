import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfgate.errors import PerfgateError
from perfgate.normalize.profile import Group, Key, Profile
from perfgate.normalize.reduce import normalize
from perfgate.normalize.summary import summarize
from perfgate.traces.trace import Node, Trace

# An op is its own time and its children.
OPS = st.recursive(
    st.tuples(st.integers(1, 50), st.just([])), lambda inner: st.tuples(st.integers(1, 50), st.lists(inner, max_size=3))
)


def trace_of(events, runs):
    """Events are (op, thread, start, duration) and runs (thread, start, duration), in microseconds."""
    trace = Trace("test")
    for op, thread, start, duration in events:
        trace.add(op if isinstance(op, Node) else Node("op", op), thread, start * 1000, duration * 1000)
    for thread, start, duration in runs:
        trace.runs.add(thread, start * 1000, duration * 1000)
    return trace


def times(profile):
    return {key.op: profile.times(key).tolist() for key in profile.groups}


def lay_out(op, start, depth, events, own):
    own_us, children = op
    end = start
    for child in children:
        end = lay_out(child, end, depth + 1, events, own)
    events.append((f"depth{depth}", 1, start, end + own_us - start))
    own[f"depth{depth}"] = own.get(f"depth{depth}", 0) + own_us
    return end + own_us


@given(st.lists(OPS, min_size=1, max_size=4), st.randoms(use_true_random=False))
def test_self_times_sum_to_the_run_in_any_event_order(ops, random):
    events, own, end = [], {}, 0
    for op in ops:
        end = lay_out(op, end, 0, events, own)
    random.shuffle(events)
    found = times(normalize(trace_of(events, [(1, 0, end)])))
    assert found == {op: [time] for op, time in own.items()}
    assert sum(time for (time,) in found.values()) == end


@pytest.mark.parametrize("order", [1, -1])
def test_a_subgraph_op_with_the_same_interval_as_its_child_is_the_parent(order):
    events = [("Sin", 1, 0, 9), ("If", 1, 0, 9)][::order]
    assert times(normalize(trace_of(events, [(1, 0, 9)]))) == {"Sin": [9], "If": [0]}


def test_concurrent_runs_keep_their_own_threads_ops_and_others_go_by_time():
    events = [("A", 1, 12, 5), ("A", 2, 11, 7), ("Pool", 9, 50, 2), ("Stray", 9, 200, 1)]
    profile = normalize(trace_of(events, [(1, 0, 100), (2, 10, 20)]), warmup=0)
    assert times(profile) == {"A": [5, 7], "Pool": [2, 0]}


def test_a_run_that_calls_itself_is_one_run():
    assert normalize(trace_of([], [(1, 5, 10), (1, 0, 50)]), warmup=0).run_us.tolist() == [50]


def test_kernels_neither_nest_nor_need_to_start_within_the_run():
    events = [("Conv", 1, 0, 9), (Node("kernel", "inside"), 1, 1, 5), (Node("kernel", "late"), 1, 30, 99)]
    assert times(normalize(trace_of(events, [(1, 0, 10)]))) == {"Conv": [9], "inside": [5], "late": [99]}


def test_warm_up_drops_the_first_run_unless_it_is_the_only_one():
    trace = trace_of([("A", 1, 0, 90), ("A", 1, 100, 10)], [(1, 0, 95), (1, 100, 15)])
    assert times(normalize(trace)) == {"A": [10]}
    assert times(normalize(trace_of([("A", 1, 0, 90)], [(1, 0, 95)]))) == {"A": [90]}
    with pytest.raises(PerfgateError, match="Use 0 to 1"):
        normalize(trace, warmup=2)


def test_statistics_are_of_a_groups_time_in_each_run():
    durations = np.arange(1, 102)
    events = [
        (Node("op", "A", name=name), 1, 1000 * n + at, d)
        for n, d in enumerate(durations)
        for name, at in (("x", 0), ("y", 200))
    ]
    (op,) = summarize([normalize(trace_of(events, [(1, 1000 * n, 408) for n in range(101)]), warmup=0)]).ops
    assert (op.calls, op.total_us, op.median_us, op.p95_us, op.share) == (202, 10302, 102, 192, 0.25)
    assert op.spread == pytest.approx(100 / 102, abs=1e-4)
    assert [(each.name, each.calls, each.time_us) for each in op.nodes] == [("x", 1, 51), ("y", 1, 51)]


def test_shapes_that_change_every_run_keep_their_runs():
    events = [(Node("op", f"A{n}"), 1, 100 * n, n + 1) for n in range(3)]
    profile = normalize(trace_of(events, [(1, 100 * n, 50) for n in range(3)]), warmup=0)
    assert times(profile) == {"A0": [1, 0, 0], "A1": [0, 2, 0], "A2": [0, 0, 3]}


@given(st.lists(st.lists(st.lists(st.none() | st.integers(0, 30), min_size=3, max_size=3), min_size=1), min_size=1))
def test_percentiles_of_groups_that_miss_runs_and_profiles_are_numpys(recordings):
    """A recording is a list of runs, and a run has a time, or none, for each of three ops."""
    profiles = []
    for runs in recordings:
        calls = [(str(op), 1, 200 * n + 40 * op, us) for n, run in enumerate(runs) for op, us in enumerate(run)]
        trace = trace_of([call for call in calls if call[3] is not None], [(1, 200 * n, 150) for n in range(len(runs))])
        profiles.append(normalize(trace, warmup=0))
    for op in summarize(profiles).ops:
        dense = [run[int(op.op)] or 0 for runs in recordings for run in runs]
        assert [op.median_us, op.p95_us, op.total_us] == pytest.approx([*np.percentile(dense, [50, 95]), sum(dense)])


@pytest.mark.parametrize(("source", "gaps"), [("python", []), ("etw", ["This etw trace gives no shapes."])])
def test_only_a_profiler_of_operators_is_said_to_lack_shapes(source, gaps):
    groups = {Key("op", "work", "", ""): Group(1, np.zeros(1, int), np.ones(1))}
    assert Profile(source, np.ones(1), groups, 1).gaps() == gaps
