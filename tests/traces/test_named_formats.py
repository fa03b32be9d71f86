"""The formats of named results."""

import json
from statistics import median

import pytest

from perfgate.errors import PerfgateError
from perfgate.measures import CPU_TIME, LATENCY, MEMORY, THROUGHPUT
from perfgate.traces.named_results import read_named_results
from tests.ort_profiles import profile_text

ROW = {"name": "BM_A", "run_name": "BM_A", "run_type": "iteration", "real_time": 2, "cpu_time": 1, "time_unit": "ms"}


@pytest.fixture
def read(tmp_path):
    def read(content, encoding="utf-8"):
        (tmp_path / "out").write_bytes((content if isinstance(content, str) else json.dumps(content)).encode(encoding))
        return read_named_results(tmp_path / "out", "the output")

    return read


def latencies(results):
    return {name: median(each.values[LATENCY]) if each.values else each.problem for name, each in results.items()}


def test_real_google_benchmark_output(corpus):
    assert latencies(read_named_results(corpus / "google-benchmark/gbench.json", "")) == {
        "BM_Dot/1024": pytest.approx(2.263, 1e-3),
        "BM_Dot/65536/real_time": pytest.approx(5439, 1e-3),
        "BM_Skipped": "no AVX-512",
    }


def test_real_llama_bench_output(corpus):
    found = latencies(read_named_results(corpus / "llama-bench/llama-bench.json", ""))
    assert found == {"pp32": pytest.approx(483_400, 1e-3), "tg8": pytest.approx(194_600, 1e-3)}


def test_aggregates_count_only_where_there_is_nothing_else(read):
    aggregate = ROW | {"run_type": "aggregate", "real_time": 9}
    rows = [
        ROW,
        *(aggregate | {"run_name": n, "aggregate_name": a} for n in ("BM_A", "BM_B") for a in ("median", "cv")),
    ]
    found = read({"context": {}, "benchmarks": rows})
    assert found["BM_A"].values == {LATENCY: [2000], CPU_TIME: [1000]} and found["BM_B"].values[LATENCY] == [9000]


def test_cases_that_share_a_name_stay_apart(read):
    rows = [ROW | {"family_index": index, "real_time": index + 1} for index in (1, 0, 1)]
    assert latencies(read({"context": {}, "benchmarks": rows})) == {"BM_A": 1000, "BM_A #2": 2000}


def test_a_llama_bench_name_has_the_swept_options_alone(read):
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
    ],
)
def test_units(read, unit, measure, value):
    assert read([{"name": "a", "unit": unit, "value": 2}])["a"].values == {measure: [value]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_other_output_around_the_results_is_passed_over(read, encoding):
    text = json.dumps([{"name": "é", "extra": "{a}", "unit": "ms", "value": "2"}], indent=1)
    assert latencies(read(f"loading\n{text}\ndone".replace("\n", "\r\n"), encoding)) == {"é": 2000}


def test_a_trace_is_not_named_results_and_half_a_file_is_an_error(read):
    assert read(profile_text([[("MatMul", 5)]])) is None and read("") is None
    with pytest.raises(PerfgateError, match="damaged or cut off"):
        read(json.dumps({"context": {}, "benchmarks": [ROW]})[:-9])
