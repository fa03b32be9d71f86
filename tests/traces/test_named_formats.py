"""The formats of named results."""

import json
from statistics import median

import pytest

from perfgate.config.results import ResultSpec
from perfgate.errors import PerfgateError
from perfgate.measures import COST, CPU_TIME, LATENCY, MEMORY, SCORE, THROUGHPUT
from perfgate.traces.named_results import read_named_results
from perfgate.traces.selectors import Selector, suggested_pattern
from tests.ort_profiles import profile_text

ROW = {"name": "BM_A", "run_name": "BM_A", "run_type": "iteration", "real_time": 2, "cpu_time": 1, "time_unit": "ms"}


def read(content, *selectors, log=""):
    found = [Selector(*ResultSpec.model_validate(each).model_dump().values()) for each in selectors]
    return read_named_results(content if isinstance(content, str) else json.dumps(content), log, found, "the output")


def latencies(results):
    return {name: median(each.values[LATENCY]) if each.values else each.problem for name, each in results.items()}


def test_real_google_benchmark_output(corpus):
    assert latencies(read((corpus / "google-benchmark/gbench.json").read_text())) == {
        "BM_Dot/1024": pytest.approx(2.263, 1e-3),
        "BM_Dot/65536/real_time": pytest.approx(5439, 1e-3),
        "BM_Skipped": "no AVX-512",
    }


def test_real_llama_bench_output(corpus):
    found = latencies(read((corpus / "llama-bench/llama-bench.json").read_text()))
    assert found == {"pp32": pytest.approx(483_400, 1e-3), "tg8": pytest.approx(194_600, 1e-3)}


def test_aggregates_count_only_where_there_is_nothing_else():
    aggregate = ROW | {"run_type": "aggregate", "real_time": 9}
    rows = [
        ROW,
        *(aggregate | {"run_name": n, "aggregate_name": a} for n in ("BM_A", "BM_B") for a in ("median", "cv")),
    ]
    found = read({"context": {}, "benchmarks": rows})
    assert found["BM_A"].values == {LATENCY: [2000], CPU_TIME: [1000]} and found["BM_B"].values[LATENCY] == [9000]


def test_cases_that_share_a_name_stay_apart():
    rows = [ROW | {"family_index": index, "real_time": index + 1} for index in (1, 0, 1)]
    assert latencies(read({"context": {}, "benchmarks": rows})) == {"BM_A": 1000, "BM_A #2": 2000}


def test_a_llama_bench_name_has_the_swept_options_alone():
    def row(threads):
        return {"build_commit": str(threads), "n_threads": threads, "n_batch": 8, "n_prompt": 0, "n_gen": 4}

    found = read([row(each) | {"samples_ns": [2_000_000]} for each in (1, 2)])
    assert list(found) == ["tg4,n_threads=1", "tg4,n_threads=2"] and found["tg4,n_threads=1"].values[THROUGHPUT] == [
        2000
    ]


@pytest.mark.parametrize(
    ("unit", "measure", "value"),
    [
        *(("µs", LATENCY, 2), ("seconds", LATENCY, 2e6), ("ns/op", LATENCY, 0.002), ("MiB", MEMORY, 2**21)),
        *(("Bytes", MEMORY, 2), ("ops/sec", THROUGHPUT, 2), ("MB/s", THROUGHPUT, 2e6)),
        *(("msec", LATENCY, 2000), ("usecs", LATENCY, 2), ("s/it", LATENCY, 2e6), ("Megabytes", MEMORY, 2e6)),
        *(("fps", THROUGHPUT, 2), ("QPS", THROUGHPUT, 2), ("ops/ms", THROUGHPUT, 2000), ("t/s", THROUGHPUT, 2)),
        *(("req/min", THROUGHPUT, 1 / 30), ("tokens per second", THROUGHPUT, 2), ("kHz", THROUGHPUT, 2000)),
    ],
)
def test_units(unit, measure, value):
    assert read([{"name": "a", "unit": unit, "value": 2}])["a"].values == {measure: [pytest.approx(value)]}


@pytest.mark.parametrize("unit", ["GFLOPS", "%", "ms/s", "m", "allocs/op", ""])
def test_the_config_must_say_which_way_is_better_for_any_other_unit(unit):
    assert read([{"name": "a", "unit": unit, "value": 0}])["a"].values == {SCORE: [0], COST: [0]}


def test_every_document_is_read_and_other_output_is_passed_over():
    def row(name):
        return {"name": name, "extra": "{a}", "unit": "ms", "value": "2"}

    first, second, third = json.dumps([row("é")], indent=1), json.dumps(row("b")), json.dumps({"benchmarks": [ROW]})
    text = f'[info] loading\n{first}\n{{"seed": 1}}\n[1/2] done\n  {second}{third}'
    assert latencies(read(text)) == {"é": 2000, "b": 2000, "BM_A": 2000}


def test_results_of_one_name_are_not_pooled_but_their_measures_are_joined():
    found = read([{"name": "a", "unit": unit, "value": value} for value in (1, 9) for unit in ("us", "B")])
    assert {name: each.values for name, each in found.items()} == {
        "a": {LATENCY: [1], MEMORY: [1]},
        "a #2": {LATENCY: [9], MEMORY: [9]},
    }


def test_a_counter_is_no_skip():
    assert latencies(read({"benchmarks": [ROW | {"skipped": 3.0, "error_occurred": 1.0}]})) == {"BM_A": 2000}


def test_a_trace_is_not_named_results_and_half_a_file_is_an_error():
    assert read(profile_text([[("MatMul", 5)]])) == read("") == {}
    with pytest.raises(PerfgateError, match="damaged or cut off"):
        read(json.dumps({"context": {}, "benchmarks": [ROW]})[:-9])


def test_a_pattern_names_its_matches_by_its_other_groups_and_searches_the_log_too():
    pattern = {"pattern": r"^(?P<op>\w+) n=(?P<n>\d+): (?P<value>\S+) (?P<unit>\w+)$"}
    found = read("add n=8: 1,234.5 ns\nadd n=9: 0,25 ms", pattern, log="mul n=8: 2e-3 s\nmul n=9: nan s")
    assert latencies(found) == {
        "add 8": pytest.approx(1.2345),
        "add 9": 250,
        "mul 8": 2000,
        "mul 9": "its latency is not a number above zero",
    }
    assert (found["add 9"].rounding, found["mul 8"].rounding) == (0.02, 0.25)


@pytest.mark.parametrize(("repeats", "expected"), [(False, {"s": 1, "s #2": 9, "s #3": 2}), (True, {"s": 2})])
def test_matches_are_repetitions_only_if_the_config_says_so(repeats, expected):
    selector = {"pattern": r"(?P<value>\d+)", "name": "s", "unit": "us", "repeats": repeats}
    assert latencies(read("1 9 2", selector)) == expected


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("runs[].{name: op, value: median}", {"add": 3, "mul": 4}),
        ("runs[].{op: op, value: median, spread: `0.5`}", {"add": 3, "mul": 4}),
        ("runs[0].median", {"result": 3}),
        ("{load: load}", {"load": 5}),
    ],
)
def test_jmespath(expression, expected):
    runs = [{"op": "add", "median": 3}, {"op": "mul", "median": 4}]
    text = f'{{"seed": 1}}\n{json.dumps({"runs": runs, "load": 5})}'
    assert latencies(read(text, {"json": expression, "unit": "us"})) == expected


@pytest.mark.parametrize("selector", [{"pattern": r"took (?P<value>\d+)"}, {"json": "runs[].time"}])
def test_a_selector_that_matches_nothing_is_an_error(selector):
    with pytest.raises(PerfgateError, match="matches nothing"):
        read('{"a": 1}', selector)


@pytest.mark.parametrize("line", ["step 7: loss 2.5\ntime per iteration: 2.5ms, MFU 3%", "2.5 msec per loop"])
def test_the_suggested_pattern_reads_the_output_that_it_was_made_from(line):
    assert latencies(read(line, {"pattern": suggested_pattern(line)})) == {"result": 2500}
