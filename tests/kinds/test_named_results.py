"""Commands that print named results, and how their cases are selected, divided and recorded."""

import json
import subprocess

import pytest

from perfgate.judge.backstops import STATED_SHARE
from tests.suites import by_name

CONFIG = "benchmarks:\n  tool:\n    command: [cat, out.json]\n    sources: [out.json]\n"
PROGRAM = """
#include <benchmark/benchmark.h>
#include <chrono>
#include <fstream>
static void spin(int us) {
  auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(us);
  while (std::chrono::steady_clock::now() < end) {}
}
template <class T> void BM_Dot(benchmark::State& state) {
  int us = 0;
  std::ifstream("us") >> us;
  for (auto _ : state) spin(us);
}
void BM_Gpu(benchmark::State& state) { state.SkipWithError("no GPU"); }
BENCHMARK_TEMPLATE(BM_Dot, char[2])->Arg(8);
BENCHMARK(BM_Gpu);
BENCHMARK_MAIN();
"""


def results(repo, **values):
    rows = [{"name": name, "value": float(text.split()[0]), "unit": text.split()[1]} for name, text in values.items()]
    return repo.write("out.json", json.dumps(rows))


def test_each_value_is_judged_by_its_unit(live):
    live.config(CONFIG + "    units: {'%': ignore}")
    results(live, a="4 ms", b="9 MB", c="50 tokens/sec", d="4 ms", e="90 %", f="0.3 ns").branch()
    run = results(live, a="8000 us", b="20 MB", c="20 tokens/sec", d="4.1 ms", e="10 %", f="0.9 ns").check()
    checks = {name: [(c["name"], c["verdict"]) for c in own] for name, own in by_name(run, "checks").items()}
    assert checks == {
        "a": [("latency", "fail")],
        "b": [("memory", "fail")],
        "c": [("throughput", "fail")],
        "d": [("latency", "pass")],
        "f": [("latency", "fail")],
    }
    assert "memory 9.00 MB → 20.0 MB" in run.out and run.result["suites"][0]["left_out"] == ["e"]
    assert live.run("update", "--reason", "larger").status == 0 and live.check().status == 0


def test_an_unknown_unit_is_an_error_until_the_config_says_which_way_is_better(live):
    results(live.config(CONFIG), a="90 GFLOPS", b="0 kernels", c="7 kernels", d="7 kernels").branch()
    run = results(live, a="40 GFLOPS", b="2 kernels", c="0 kernels", d="7 kernels").check()
    assert run.status == 2 and "which way is better for 'GFLOPS' (of a), 'kernels' (of d)" in run.out
    run = live.config(CONFIG + "    units: {GFLOPS: higher, kernels: lower}").check()
    assert by_name(run, "verdict") == {"a": "fail", "b": "fail", "c": "pass", "d": "pass"}, run
    assert by_name(run, "pairs")["d"] == 4 and "score 90 → 40" in run.out


def test_one_more_result_of_a_name_is_not_matched_by_its_place(live):
    def rows(*values):
        return json.dumps([{"name": "a", "unit": "ms", "value": value} for value in values])

    run = live.config(CONFIG).write("out.json", rows(9, 9)).branch().write("out.json", rows(1, 9, 90)).check()
    assert run.status == 2 and "2 results have this name, and at the head 3" in run.out, run


def test_google_benchmarks_count_of_iterations_is_no_part_of_a_case(live):
    def output(iterations, time):
        row = {"name": f"BM_A/8/iterations:{iterations}", "real_time": time, "cpu_time": time, "time_unit": "ms"}
        return json.dumps({"benchmarks": [row]})

    run = live.config(CONFIG).write("out.json", output(100, 1)).branch().write("out.json", output(10, 9)).check()
    assert (run.status, run.case["mode"]) == (1, "paired"), run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_output_that_is_not_understood_suggests_a_line_that_reads_it(live, encoding):
    def printing(text):
        return live.write("out.json", f"é\r\n\x1b[1mdecode took\x1b[0m {text} ms\r\n".encode(encoding))

    printing("2.50").config(CONFIG).branch()
    run = printing("7.50").check()
    assert run.status == 2 and "decode took 7.50 ms" in run.out, run
    line = run.out.split("`results: ")[1].split("`")[0]
    run = live.config(f"{CONFIG}    results: {line}").check()
    assert (run.status, run.case["latency"]["head_us"]) == (1, pytest.approx(7500)), run


@pytest.mark.parametrize(("was", "now"), [("0.1", "0.1"), ("4", "5")])
def test_a_value_with_too_few_digits_neither_passes_nor_fails_on_its_rounding(live, was, now):
    live.config(CONFIG + "    results: '(?P<value>.+) (?P<unit>s)'").write("out.json", f"{was} s").branch()
    run = live.write("out.json", f"{now} s\n").check("--time-limit", "1ms", "--always-measure")
    assert run.case["verdict"] == "inconclusive", run


@pytest.mark.parametrize(
    ("now", "status"),
    [("a 900 ns 0 B\nb 100 ns 0 B", 1), ("a 100 ns 0 B\nb 1.9 s 0 B", 2), ("a 100 ns 0 B\nb 000 ns 0 B", 2)],
    ids=["beside a size of zero", "no longer matched", "zero"],
)
def test_no_printed_value_goes_unjudged(live, now, status):
    patterns = ["(?P<name>.) (?P<value>[0-9]+) (?P<unit>ns)", "(?P<name>.) [0-9]+ ns (?P<value>.) (?P<unit>B)"]
    live.config(f"{CONFIG}    results: {patterns}").write("out.json", "a 100 ns 0 B\nb 100 ns 0 B").branch()
    assert live.write("out.json", now).check().status == status


def test_a_changed_unit_is_converted_or_refused(live):
    results(live.config(CONFIG), a="2 Mops/s", b="4000 ops/s", c="4 ms/token", d="4 ms").branch()
    run = results(live, a="400 kops/s", b="4 kops/s", c="1 ms/byte", d="4 MB").check()
    assert by_name(run, "verdict") == {"a": "fail", "b": "pass", "c": "error", "d": "error"}
    assert "counts each token, and the head's each byte" in run.out
    assert run.result["loosened"] == ["tool[d]: no longer gives its latency"]


def test_a_value_of_zero_is_no_speed_up(live):
    run = results(results(live.config(CONFIG), a="4 ms", b="1 ms").branch(), a="0 ms", b="1 ms").check()
    assert by_name(run, "verdict") == {"a": "error", "b": "pass"} and "not a number above zero" in run.out


def test_patterns_give_budgets_and_a_looser_one_is_shown(live):
    results(live.config(CONFIG), ab="4 ms", b="4 ms").branch()
    live.config(CONFIG + "    cases: {'a*': {budgets: {latency: {max_regression: 200%}}}, 'z*': {items: 2}}")
    run = results(live, ab="8 ms", b="8 ms").check()
    assert by_name(run, "verdict") == {"ab": "pass", "b": "fail"}
    assert run.result["loosened"] == ["tool: cases 'a*': budget 'latency' loosened from 10% to 200%"]
    assert "'z*' under `cases` applies to no case" in run.err


def test_a_budget_that_no_case_gives_is_an_error(live):
    run = results(live.config(CONFIG + "    budgets: {p95: {max: 1ms}}"), a="4 MB").branch().check()
    assert run.status == 2 and "no case of the suite gives" in run.out


def test_k_selects_among_discovered_names(live):
    results(live.config(CONFIG), ab="4 ms", b="4 ms").branch()
    assert list(by_name(live.check("-k", "tool[a*"), "verdict")) == ["ab"]
    run = live.check("-k", "tool[b]", "-k", "tool[ac]")
    assert run.status == 2 and "Did you mean 'tool[ab]'" in run.out


def test_the_cases_share_one_error_rate(live):
    results(live.config(CONFIG), **dict.fromkeys("abcdefghijklmnopqrst", "4 ms")).branch()
    run = live.check()
    spent = sum(1 - each["low_confidence"] for each in by_name(run, "latency").values())
    assert spent == pytest.approx(0.01 * STATED_SHARE)
    assert "PASS  tool   20 passed" in run.out and "tool[a]" not in run.out


def test_recordings_stand_in_for_each_case(live):
    assert results(live.config(CONFIG), a="4 ms", b="4 ms").run("update").status == 0
    run = results(live.branch(), a="40 ms", b="1 ms").check("--mode", "stored")
    assert by_name(run, "verdict", "mode") == {"a": ("fail", "stored"), "b": ("pass", "stored")}


def test_history_bisect_and_calibrate_take_discovered_cases(live):
    live.config(CONFIG)
    commits = [results(live, a="1 ms", b=f"{each} ms").commit() for each in (1, 1.001, 2, 2.001)]
    series = json.loads(live.run("history", "main", "--seed", 0, "--json", "-").out)["series"]
    assert {each["name"]: [step["commit"] for step in each["steps"]] for each in series} == {
        "tool[a]": [],
        "tool[b]": [commits[2]],
    }
    assert live.run("bisect", commits[0], "main").out.splitlines()[-1] == f"{commits[2]} is the first bad commit"
    assert "caught 2 of 2" in live.run("calibrate", "-k", "tool[b]", "--trials", 2).out


@pytest.mark.slow
def test_a_real_google_benchmark_program_is_divided_among_shards(live, tmp_path):
    build = ["c++", "-x", "c++", "-", "-lbenchmark", "-pthread", "-o", tmp_path / "bench"]
    try:
        subprocess.run(build, input=PROGRAM.encode(), check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("needs a C++ compiler and Google Benchmark")
    command = f"command: ['{tmp_path}/bench', --benchmark_format=json], budgets: {{latency: {{max_regression: 100%}}}}"
    live.config(f"benchmarks: {{k: {{{command}}}}}").write("us", "50").branch().write("us", "1000")
    for number in (1, 2):
        live.run("check", "--baseline", "main", "--shard", f"{number}/2", "--json", tmp_path / f"shards/{number}.json")
    merged = json.loads(live.run("report", tmp_path / "shards", "--json", "-").out)
    assert [(case["name"], case["verdict"]) for case in merged["cases"]] == [("k[BM_Dot<char[2]>/8]", "fail")]
    assert merged["suites"][0]["skipped"] == {"BM_Gpu": "no GPU"}
