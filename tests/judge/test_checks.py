import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfgate.judge.evidence import Series
from perfgate.measures import LATENCY
from perfgate.normalize.profile import PoolSplit, Profile
from perfgate.normalize.sample import Sample
from tests.samples import outcome, sample_of, series_of

EACH = '{ops: [{op: "*", each: shape, max_regression: 10%}]}'


def last(*sides, **options):
    return outcome(*sides, **options).checks[-1]


def timed(*values, **options):
    return Series([Sample({LATENCY: np.array([float(value)])}) for value in values], **options)


@given(st.lists(st.tuples(st.floats(10, 1e6), st.floats(10, 1e6)), min_size=5, max_size=20), st.booleans())
def test_swapping_the_sides_inverts_the_change(pairs, live):
    one, other = (timed(*side, live=live) for side in zip(*pairs, strict=True))
    forward, backward = outcome(one, other).latency, outcome(other, one).latency
    assert (1 + forward.change) * (1 + backward.change) == pytest.approx(1)
    assert (forward.base_us, forward.head_us) == pytest.approx((backward.head_us, backward.base_us))


def test_an_inconclusive_check_says_what_would_settle_it():
    check = last(timed(*[100] * 5), timed(100, 104, 99, 107, 103))
    assert check.verdict == "inconclusive"
    assert "samples would settle it" in check.message


@pytest.mark.parametrize(("head", "verdict"), [(104, "pass"), (122, "accepted"), (124, "fail")])
def test_an_approval_accepts_its_size_with_some_room_and_the_budget(head, verdict):
    assert last(timed(*[100] * 5), timed(*[head] * 5), allowed={"latency": 0.15}).verdict == verdict


def test_an_approval_never_waives_an_absolute_limit():
    result = outcome({"A": 100}, {"A": 900}, "{latency: {max: 200us}}", allowed={"latency": 99, "latency max": 99})
    assert [check.verdict for check in result.checks] == ["accepted", "fail"]


@pytest.mark.parametrize(("head", "verdict"), [(800, "pass"), (1100, "inconclusive"), (1400, "fail")])
def test_an_absolute_limit_on_time_allows_for_the_difference_between_jobs(head, verdict):
    assert last(None, timed(*[head] * 5), "{latency: {max: 1ms}}").verdict == verdict


def test_three_recordings_narrow_the_assumed_noise():
    assumed, known = (outcome(timed(*base, live=False), timed(*[135] * 5)) for base in ([100], [99, 100, 101]))
    assert (assumed.verdict, known.verdict) == ("inconclusive", "fail")
    assert "`noise`" in assumed.notes[0]


def test_timings_from_another_machine_are_never_compared():
    result = outcome(series_of({"A": 1}, live=False, machine="a phone"), {"A": 900}, EACH)
    assert [check.verdict for check in result.checks] == ["inconclusive"] * 2
    assert result.latency.change is None


@pytest.mark.parametrize(
    ("base", "head", "verdict"),
    [
        ({"Big": 1000, "A": 100}, {"Big": 1000, "A": 150}, "fail"),
        ({"Big": 1000, "A": (40, 10)}, {"Big": 1000, "A": (80, 10)}, "pass"),
        ({"Big": 100_000, "A": 100}, {"Big": 100_000, "A": 500}, "pass"),
        ({"A": (400, 40)}, {"A": (480, 48)}, "fail"),
        ({"Big": 1000}, {"Big": 1000, "Cast": 100}, "fail"),
        ({"Big": 1000, "Conv": 200, "Relu": 50}, {"Big": 1000, "FusedConv": 220}, "pass"),
        ({"Big": 1000, "Conv": 200, "Relu": 50}, {"Big": 1000, "FusedConv": 400}, "fail"),
        ({"Gemm": 100, "MatMul": (600, 6), "Add": (90, 6)}, {"Gemm": (720, 7)}, "pass"),
        ({"Gemm": 100, "Gone": 5000}, {"Gemm": 200}, "fail"),
        ({"Conv float[8]": 500}, {"Conv float[9]": 510}, "pass"),
        ({"Conv float[8]": 500}, {"Conv float[9]": 900}, "fail"),
    ],
    ids=[
        "slower",
        "under 5 us a call",
        "under 1% of the run",
        "more calls",
        "added",
        "fusion that saves",
        "fusion that costs",
        "fusion into an old group",
        "a saving hides nothing",
        "new shape",
        "new and slower shape",
    ],
)
def test_op_budgets_have_floors_and_judge_added_groups_net(base, head, verdict):
    assert last(base, head, EACH).verdict == verdict


@pytest.mark.parametrize("budget", ["op: MatMul", "op: MatMul, each: shape"])
@pytest.mark.parametrize(("each_call", "verdict"), [(100, "pass"), (500, "fail")])
def test_calls_that_moved_to_another_shape_get_no_credit_for_a_removed_op(budget, each_call, verdict):
    base = {"MatMul float[8]": (1000, 10), "Gone": 5000}
    head = {"MatMul float[8]": (100, 1), "MatMul float[9]": (9 * each_call, 9)}
    assert last(base, head, f"{{ops: [{{{budget}, max_regression: 10%}}]}}").verdict == verdict


@given(st.lists(st.floats(100, 10_000), min_size=2, max_size=10))
def test_more_recordings_never_make_the_gate_blinder_than_one(recordings):
    middle = float(np.exp(np.mean(np.log(recordings))))
    one, many = (last(timed(*base, live=False), timed(5000, live=False)) for base in ([middle], recordings))
    assert many.low >= one.low - 1e-9


def test_recordings_that_contradict_the_assumed_noise_are_a_warning():
    assert "more than `noise`" in outcome(timed(50, 100, 200, live=False), timed(100, live=False)).warnings[0]


def test_matches_are_summed_unless_each_is_asked_for():
    base, head = {"A float[1]": 900, "A float[2]": 100}, {"A float[1]": 900, "A float[2]": 150}
    assert last(base, head, "{ops: [{op: A, max_regression: 10%}]}").verdict == "pass"
    assert last(base, head, EACH).message.startswith("A float[2]: 100 µs → 150 µs, +50.0%")


@pytest.mark.parametrize(
    ("budget", "verdict"),
    [
        ("op: Cast, max_count: 2", "fail"),
        ("op: Cast, max_count: 3", "pass"),
        ("op: Transpose, max_count: 0", "pass"),
        ("provider: CPUExecutionProvider, max_share: 5%", "fail"),
        ("provider: CPUExecutionProvider, max_share: 15%", "pass"),
        ("op: Conv, max: 500us", "fail"),
        ("op: Conv, max: 2ms", "pass"),
    ],
)
def test_absolute_op_limits(budget, verdict):
    head = {"Conv float[8] CUDAExecutionProvider": 890, "Cast": (100, 3)}
    assert last(None, head, f"{{ops: [{{{budget}}}]}}").verdict == verdict


@pytest.mark.parametrize(
    ("budget", "said"),
    [
        ("op: cast, max_count: 0", "Did you mean 'Cast'?"),
        ("op: CAST, max_count: 0", "Did you mean 'Cast'?"),
        ("op: Tranpose, max_count: 0", "Did you mean 'Transpose'?"),
        ("provider: CPU, max_share: 5%", "Did you mean 'CPUExecutionProvider'?"),
        ("kind: kernel, max_count: 0", "gives no kernel events"),
        ("op: Conv, max_wait_share: 5%", "2 or more threads"),
    ],
)
def test_a_budget_that_could_never_fail_is_an_error(budget, said):
    check = last(None, {"Conv": 100}, f"{{ops: [{{{budget}}}]}}")
    assert check.verdict == "error"
    assert said in check.message


def test_rows_and_the_time_outside_them_sum_to_the_profiled_change():
    base = {"Slower": (100, 2), "More": (100, 2), "Gone": 30, "Conv float[1]": 50}
    result = outcome(base, {"Slower": (190, 2), "More": (150, 3), "New": 20, "Conv float[2]": 60})
    assert [(row.op, row.added_us, row.cause) for row in result.ops] == [
        ("Slower", 90, "slower"),
        ("More", 50, "more calls"),
        ("New", 20, "new"),
        ("Conv", 10, "new shape"),
        ("Gone", -30, "removed"),
    ]
    assert (result.profiled.base_us, result.profiled.head_us, result.profiled.outside_head_us) == (290, 430, 10)


def test_a_stalled_run_does_not_take_the_blame():
    head = series_of({"Guilty": 150, "Unlucky": 100})
    stalled = head.samples[0].profile
    for times in (stalled.run_us, list(stalled.groups.values())[1].times_us):
        times[0] += 50_000
    first = outcome({"Guilty": 100, "Unlucky": 100}, head).ops[0]
    assert (first.op, first.added_us) == ("Guilty", 50)


def test_exact_changes_are_reported_though_nothing_fails():
    base = Series([sample_of({"Gelu": 50, "Conv float[8] NPU": 50}, runtime="ort 1")] * 5)
    head = Series([sample_of({"Erf": 20, "Mul": (20, 2), "Conv": 50}, runtime="ort 2")] * 5)
    result = outcome(base, head)
    assert result.verdict == "pass"
    assert {change.message for change in result.exact_changes} >= {
        "lost fusion: Gelu 1 → 0",
        "Conv moved from NPU to CPUExecutionProvider",
        "new: Erf 0 → 1",
        "runtime: ort 1 → ort 2",
    }


@pytest.mark.parametrize(
    ("pool", "said", "verdict"),
    [
        (PoolSplit(200, 0, 0, 0, []), "lost its parallelism", "pass"),
        (PoolSplit(0, 5, 55, 140, [8]), "mostly waits", "fail"),
    ],
)
def test_the_thread_pool_explains_a_slowdown(pool, said, verdict):
    base = {"Conv": (100, 1, PoolSplit(0, 5, 90, 5, [8]))}
    result = outcome(base, {"Conv": (200, 1, pool)}, "{ops: [{op: Conv, max_wait_share: 30%}]}")
    assert said in result.ops[0].diagnosis
    assert result.checks[-1].verdict == verdict


@pytest.mark.parametrize(
    ("base", "head", "verdict"), [(110, 114, "pass"), (118, 122, "fail"), (130, 130, "pass"), (130, 134, "fail")]
)
def test_drift_fails_only_a_change_that_adds_to_it(base, head, verdict):
    sides = [timed(*[value] * 5) for value in (base, head, 100)]
    assert last(*sides[:2], "{latency: {max_drift: 20%}}", anchor=sides[2]).verdict == verdict


def test_ops_that_only_one_side_recorded_have_neither_come_nor_gone():
    with_ops = series_of({"MatMul": 1000})
    run_us = with_ops.profiles[0].run_us
    without = Series([Sample({LATENCY: run_us}, profile=Profile("onnxruntime", run_us, {}, 3))] * 5)
    for base, head in ((without, with_ops), (with_ops, without)):
        result = outcome(base, head, "{ops: [{op: MatMul, max_regression: 10%}]}")
        assert [check.verdict for check in result.checks] == ["pass", "error"]
        assert (result.ops, result.exact_changes) == ([], [])
