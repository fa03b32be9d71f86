import gzip
import json
import struct
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfgate.errors import PerfgateError
from perfgate.normalize.reduce import normalize
from perfgate.traces.formats import load_trace
from tests.etl_builder import (
    STRING,
    UINT32,
    buffer,
    etl_file,
    evaluation,
    event,
    instrumented_events,
    instrumented_trace,
    op_end,
    ort_run,
    schema,
    stock_events,
)

RUNS = [[("Conv", 900), ("Relu", 50)], [("Conv", 100), ("Relu", 10)], [("Conv", 120), ("Relu", 12)]]


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("etw") / "trace.etl"

    def load(content, part=None):
        path.write_bytes(content if isinstance(content, bytes) else etl_file(content))
        return load_trace(path, part)

    return load


def op_times(trace, warmup=0):
    profile = normalize(trace, warmup)
    return {key.op: profile.times(key).tolist() for key in profile.groups}


def latencies(trace):
    return normalize(trace, 0).run_us.tolist()


@pytest.mark.parametrize("compressed", [False, True])
def test_an_instrumented_build_gives_op_times_and_counts_each_run_once(load, compressed):
    trace = load(instrumented_trace(RUNS, compressed=compressed))
    assert op_times(trace, warmup=None) == {"Conv": [100, 120], "Relu": [10, 12]}
    assert latencies(trace) == [953, 113, 135]
    assert (trace.source, trace.warnings, trace.defects) == ("etw", [], [])


def test_a_gzipped_file_is_read(load):
    assert latencies(load(gzip.compress(instrumented_trace(RUNS)))) == [953, 113, 135]


def test_events_are_paired_in_time_order_not_file_order(load):
    assert op_times(load(instrumented_events(RUNS)[::-1])) == {"Conv": [900, 100, 120], "Relu": [50, 10, 12]}


def test_rounding_neither_nests_neighbours_nor_loses_the_first_op(load):
    ops = [op_end(109.6, "Conv", 10), op_end(110.4, "Cast", 1), op_end(159.4, "Gemm", 50)]
    trace = load([ort_run(100, 1), *ops, op_end(159.4, "Shape", 0), ort_run(161, 2)])
    assert op_times(trace) == {"Conv": [10], "Cast": [1], "Gemm": [50], "Shape": [0]}


def test_control_flow_keeps_only_its_own_time(load):
    ops = [
        op_end(110, "Cast", 9),
        op_end(130.4, "Sin", 20),  # Starts before its Loop seems to, whose time was cut short.
        op_end(145, "Add", 10),
        op_end(146, "If", 14),
        op_end(160.9, "Loop", 50),
        op_end(170, "Cast", 8),
    ]
    trace = load([ort_run(100, 1), *ops, ort_run(171, 2)])
    assert op_times(trace) == {"Cast": [17], "Loop": [16], "Sin": [20], "If": [4], "Add": [10]}


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 9)), min_size=1, max_size=12))
def test_ops_in_a_row_keep_their_logged_times(load, ticks_and_gaps):
    events, tick = [ort_run(0, 1)], 0
    for number, (ticks, gap) in enumerate(ticks_and_gaps):
        tick += ticks + gap
        events.append(op_end(tick / 10, f"Op{number}", ticks // 10))
    expected = {f"Op{number}": [ticks // 10] for number, (ticks, _) in enumerate(ticks_and_gaps)}
    assert op_times(load([*events, ort_run(tick / 10, 2)])) == expected


def test_ops_on_pool_threads_belong_to_the_run_in_progress(load):
    ops = [op_end(140, "Conv", 30, tid=71), op_end(150, "Gemm", 45, tid=72)]
    assert op_times(load([ort_run(100, 1), *ops, ort_run(151, 2)])) == {"Conv": [30], "Gemm": [45]}


def test_runs_on_two_threads_keep_their_own_ops(load):
    trace = load(instrumented_events([[("Conv", 90)]]) + instrumented_events([[("Conv", 40)]], at=110, tid=71))
    assert op_times(trace) == {"Conv": [90, 40]}


def test_overlapping_runs_that_share_a_pool_thread_lose_no_op_time(load):
    runs = [ort_run(100, 1), ort_run(630, 2), ort_run(210, 1, activity=2, tid=71), ort_run(310, 2, activity=2, tid=71)]
    ops = [op_end(200, "Conv", 99, tid=72), op_end(300, "Relu", 80, tid=72), op_end(620, "Gemm", 300, tid=72)]
    totals = {op: sum(times) for op, times in op_times(load([*runs, *ops])).items()}
    assert totals == {"Conv": 99, "Relu": 80, "Gemm": 300}


def test_a_pool_op_that_two_sessions_could_own_is_a_defect(load):
    one, other = instrumented_events(RUNS[:1]), instrumented_events(RUNS[:1], session=2, tid=71)
    trace = load([*one, *other, op_end(500, "Gemm", 5, tid=72)])
    assert "several sessions" in trace.defects[0]
    assert "Gemm" not in op_times(trace)


def test_sessions_and_processes_are_parts_with_the_most_runs_first(load):
    events = instrumented_events([[("Gemm", 5)]]) + instrumented_events(RUNS, at=500, session=2)
    events += stock_events([30, 40], pid=8, tid=80, session=4)
    parts = [load(events, part) for part in (1, 2, 3)]
    assert [(part.title, latencies(part)) for part in parts] == [
        ("process 7, session 2", [953, 113, 135]),
        ("process 8, session 4", [30, 40]),
        ("process 7, session 1", [7]),
    ]
    assert op_times(parts[2]) == {"Gemm": [5]}


def test_a_stock_build_gives_latency_and_points_to_the_json_profiler(load):
    trace = load(stock_events([500, 20.5]))
    assert (latencies(trace), op_times(trace)) == ([500, 20.5], {})
    assert ["JSON profiler" in warning for warning in trace.warnings] == [True]


def test_a_build_that_names_no_session_warns_that_models_may_be_mixed(load):
    assert "runs are mixed" in load(stock_events([500], session=None)).warnings[0]


def test_a_run_that_calls_itself_is_one_run(load):
    assert latencies(load(stock_events([500]) + stock_events([20], at=200))) == [500]


def test_unpaired_starts_and_stops_are_counted_and_left_out(load):
    whole = instrumented_events(RUNS)
    trace = load([*whole[3:], ort_run(5000, 1), op_end(5010, "Conv", 9), ort_run(6000, 1, activity=2)])
    assert op_times(trace) == {"Conv": [100, 120], "Relu": [10, 12]}
    assert "(starts with no stop: 2, stops with no start: 1)" in trace.warnings[0]


def test_a_start_with_no_stop_does_not_lengthen_the_next_run(load):
    assert latencies(load([evaluation("Start", 1), *stock_events([20, 30])])) == [20, 30]


def test_lost_events_are_a_defect_of_every_part(load):
    data = etl_file(stock_events([5, 5]) + stock_events([9], at=900, session=2), events_lost=3)
    assert ["events: 3" in load(data, part).defects[0] for part in (1, 2)] == [True, True]


def test_a_cut_off_file_gives_its_whole_runs_and_a_defect(load):
    trace = load(instrumented_trace(RUNS, per_buffer=6)[:-100])
    assert latencies(trace) == [953, 113]
    assert "cut off" in trace.defects[0]


@pytest.mark.parametrize(
    "damaged",
    [
        op_end(200, "Conv", -1),
        op_end(200, "Conv", 2**62),
        op_end(2**60, "Conv", 1),
        event(200, schema("OpEnd", op_name=STRING), b"Conv\0"),
        event(200, schema("EvaluationStop", sessionId=UINT32), b"\1"),
    ],
    ids=["negative", "huge", "late", "no time", "short"],
)
def test_an_event_that_makes_no_sense_is_a_defect(load, damaged):
    trace = load([*instrumented_events(RUNS), damaged])
    assert op_times(trace)["Conv"] == [900, 100, 120]
    assert "could not be decoded (1)" in trace.defects[0]


def test_events_of_another_provider_are_not_onnx_runtimes(load):
    with pytest.raises(PerfgateError, match=r"no ONNX Runtime events\. Record provider 3a26b1ff-"):
        load(instrumented_events(RUNS, provider=UUID(int=5)))


def test_a_trace_with_no_whole_run_says_so_and_names_any_loss(load):
    with pytest.raises(PerfgateError, match=r"no whole run.*events: 3.*buffers$"):
        load(etl_file([evaluation("Start", 1)], events_lost=3))


@given(st.binary(max_size=300), st.integers(0, 700))
def test_any_bytes_after_a_valid_start_are_read_or_refused(load, tail, kept):
    read_or_refused(load, instrumented_trace(RUNS, per_buffer=1)[:kept] + tail)


@given(st.booleans(), st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 255)), max_size=6))
def test_a_mutated_trace_is_read_or_refused(load, compressed, changes):
    data = bytearray(instrumented_trace(RUNS, per_buffer=6, compressed=compressed))
    for position, byte in changes:
        data[position % len(data)] = byte
    read_or_refused(load, bytes(data))


def read_or_refused(load, data):
    try:
        trace = load(data)
    except PerfgateError:
        return
    assert normalize(trace).runs >= 1


@pytest.mark.parametrize(
    "name", ["primitive-types.etl", "SelfDescribingSingleEvent.etl", "lxcore_kernel.etl", "wpaexporter_de_locale.csv"]
)
def test_real_traces_of_other_programs_are_refused(corpus, name):
    with pytest.raises(PerfgateError, match="no ONNX Runtime events"):
        load_trace(corpus / "etw" / name)


def test_events_with_onnx_runtimes_real_schemas_give_runs_and_a_model_name(corpus, load):
    shipped = {each["name"]: each for each in json.loads((corpus / "etw/generated/ort_event_schemas.json").read_text())}

    def real(name, at, **values):
        payload = b"".join(
            values.get(field, "text").encode() + b"\0"
            if code == STRING
            else struct.pack({4: "<B", 8: "<I", 9: "<q", 10: "<Q", 13: "<I"}[code], values.get(field, 1))
            for field, code in shipped[name]["fields"]
        )
        return event(at, bytes.fromhex(shipped[name]["metadata_hex"]), payload)

    events = [real(name, 1, sessionId=3, modelFileName="net.onnx") for name in shipped if "Evaluation" not in name]
    for start, stop in [(100, 350), (400, 520)]:
        events += [real("EvaluationStart", start, sessionId=3), real("EvaluationStop", stop, sessionId=3)]
    # The events were built on another clock than the real header's, which only shifts them.
    header = (corpus / "etw/primitive-types.etl").read_bytes()[:8192]
    trace = load(header + buffer(b"".join(events)))
    assert (trace.title, latencies(trace), trace.defects) == ("process 7, session 3 (net.onnx)", [250, 120], [])
