"""Every level of every table adds up to its parent, whatever the runs were like."""

from array import array

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfgate.judge.evidence import Series
from perfgate.normalize.reading import for_reading
from perfgate.normalize.reduce import normalize
from perfgate.normalize.sample import Sample
from perfgate.normalize.summary import summarize
from perfgate.reports import explanation, profile_table
from perfgate.reports.html import operators, tables, waterfall
from perfgate.traces.trace import PoolLog
from tests.samples import outcome
from tests.traced import Call, source_of, trace_of

LINES = ["a()", "b()", "c()"]
calls = st.builds(
    Call,
    op=st.sampled_from(["Conv", "Relu"]),
    us=st.sampled_from([1, 7, 40, 5000]),
    module=st.sampled_from([None, "", "blocks.0", "blocks.1", "blocks.1.attn"]),
    line=st.integers(0, 3),
    lines=st.just(LINES),
    shape=st.sampled_from(["float[1]", "float[2]", "float[3]", "float[4]"]),
    name=st.sampled_from(["x", "y", "z"]),
)
runs = st.lists(calls, min_size=1, max_size=5)


def profile_of(own_runs):
    trace = trace_of(own_runs, outside_us=3)
    pooled = [array("q", [us]) for us in (1, 4, 2)]
    trace.pool = PoolLog(array("q", [0]), *pooled, array("i", [1]), {None: 0, (8,): 1})
    return normalize(trace, 0)


def close(value):
    return pytest.approx(value, abs=0.1)


def assert_lines_add_up(table, headings):
    columns = [each["index"] for each in table["columns"] if each["heading"] in headings]

    def totals(lines):
        for _, _, cells, within in (line for line in lines if line[3]):
            assert totals(within) == close([cells[column][1] for column in columns])
        return [sum(line[2][column][1] for line in lines) for column in columns]

    return totals(table["lines"])


def pool_us(pool):
    return pool.serial_us + pool.distribution_us + pool.run_us + pool.wait_us


@settings(max_examples=60)
@given(st.lists(st.lists(st.tuples(runs, runs), min_size=1, max_size=4), min_size=2, max_size=3))
def test_a_comparison(pairs):
    def series(which):
        profiles = [profile_of([both[which] for both in pair]) for pair in pairs]
        samples = [Sample(Sample.of_profile(each).values, each) for each in profiles]
        return Series((samples * 3)[:5], source=source_of(LINES))

    case = outcome(series(0), series(1))
    profiled, shown = case.profiled, operators.of_case(case)
    in_ops = [profiled.base_us - 3, profiled.head_us - 3]
    assert assert_lines_add_up(tables.by_op(shown, "op"), ("base", "head")) == close(in_ops)
    assert not case.where or assert_lines_add_up(tables.by_module(shown), ("base", "head")) == close(in_ops)
    for op in case.ops:
        assert [pool_us(pool) if pool else 0 for pool in (op.base_pool, op.head_pool)] == close(
            [op.base_us, op.head_us]
        )
    assert sum(row.added_us for row in explanation.rows(case)) == close(in_ops[1] - in_ops[0])
    assert sum(row.added_us for row in waterfall.of_change(case).rows) == close(in_ops[1] - in_ops[0])


@settings(max_examples=60)
@given(
    st.lists(st.lists(runs, min_size=1, max_size=6), min_size=1, max_size=3),
    st.sampled_from(["op", "shape", "node", "module", "line"]),
)
def test_traces_of_different_lengths(traces, by):
    summary = summarize([for_reading(profile_of(each), by, source_of(LINES)) for each in traces])
    shown = operators.of_trace(summary)
    assert assert_lines_add_up(tables.by_op(shown, "op"), ("mean",)) == close([shown.run_us - 3])
    assert not summary.where or assert_lines_add_up(tables.by_module(shown), ("mean",)) == close([shown.run_us - 3])
    assert [pool_us(op.pool) for op in summary.ops] == close([op.total_us / summary.runs for op in summary.ops])


def read(own_runs, by="shape"):
    return summarize([for_reading(normalize(trace_of(own_runs, outside_us=3), 0), by, source_of(LINES))])


def test_rare_work_can_rank_an_op_first():
    usual = [Call("Conv", 100), Call("Relu", 4)]
    summary = read([usual] * 9 + [[*usual, Call("Sort", 5000)]] + [usual] * 9)
    assert summary.ops[0].op == "Sort"


def test_a_stall_leaves_an_ops_median_alone():
    usual = [Call("Conv", 100), Call("Relu", 4)]
    summary = read([usual] * 9 + [[Call("Conv", 100), Call("Relu", 5000)]] + [usual] * 9)
    assert {op.op: op.median_us for op in summary.ops} == {"Conv": 100, "Relu": 4}
    assert "outside operators" in profile_table.render(summary)


def test_growing_shapes_are_one_row_with_a_real_median():
    summary = read([[Call("MatMul", 50 + n, shape=f"float[{n}]"), Call("MatMul", 9)] for n in range(10, 31)])
    assert [(op.shape, op.median_us) for op in summary.ops] == [("varies", 70), ("float[8]", 9)]
    assert [(each.op, each.median_us) for each in summary.subtotals] == [("MatMul", 79)]
