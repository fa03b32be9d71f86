"""Both sides run one version of a benchmark, whatever a change does to its files."""

import json

import pytest

from perfgate.lineup.listings import files_of_a_suite, similar_names
from perfgate.worker.contract import Entry, Listing
from tests.suites import LIBRARY, TESTS, WIDE, by_name, edit, pytest_suite

SLOWER = LIBRARY.replace("spin(200)", "spin(3000)")
SIZED = "import lib\ndef test_spin(benchmark, size): benchmark(lib.spin, size)"
FIXTURE = "import pytest\n@pytest.fixture\ndef size(): return {}".format


@pytest.mark.slow
def test_a_smaller_fixture_hides_nothing_and_the_cause_is_the_librarys_line(live):
    pytest_suite(live, SIZED).write("bench/conftest.py", FIXTURE(3000)).branch()
    edit(live, "lib.py", "/ 1e6", "/ 1e5").write("bench/conftest.py", FIXTURE(100))
    case = live.check("--explain").case
    assert (case["verdict"], [each["file"] for each in case["cause"]["edits"]]) == ("fail", ["lib.py"])


@pytest.mark.slow
def test_a_moved_suite_is_lent_even_if_one_of_its_files_needs_new_code(live):
    pytest_suite(live, SIZED).write("bench/conftest.py", FIXTURE(3000)).branch().git("mv", "bench", "perf")
    live.config(f"benchmarks: {{ops: {{pytest: perf, {WIDE}}}}}").write("perf/conftest.py", FIXTURE(100))
    live.write("perf/test_new.py", "from lib import new\ndef test_new(benchmark): benchmark(new)")
    run = live.write("lib.py", LIBRARY.replace("1e6", "1e5") + "new = dict").check()
    assert by_name(run, "verdict", "mode") == {"test_new": ("pass", "new"), "test_spin": ("fail", "paired")}


def test_a_larger_input_is_no_slowdown(live):
    pytest_suite(live, SIZED).write("bench/conftest.py", FIXTURE(100)).branch()
    assert live.write("bench/conftest.py", FIXTURE(3000)).check().case["mode"] == "identical"


@pytest.mark.slow
def test_the_bases_version_runs_on_the_head_if_the_heads_needs_new_code(live):
    tests = "import lib, pytest\n@pytest.mark.parametrize('new', [1])\ndef test_parse(benchmark, new): {}"
    pytest_suite(live, TESTS.partition("def test_render")[0]).branch()
    live.write("lib.py", SLOWER.replace("parse()", "parse(new=0)"))
    case = live.write("bench/test_ops.py", tests.format("benchmark(lib.parse, new)")).check().case
    assert case["verdict"] == "fail" and "both sides ran the base's version" in case["notes"][0]


@pytest.mark.slow
def test_a_benchmark_that_is_renamed_with_its_function_is_paired_by_its_text(live):
    pytest_suite(live).branch().write("lib.py", SLOWER.replace("parse", "read"))
    run = live.write("bench/test_ops.py", TESTS.replace("parse", "read")).check()
    assert by_name(run, "verdict") == {"test_read": "fail", "test_render": "pass"}
    assert "the base ran its own bench/test_ops.py::test_parse" in run.out


@pytest.mark.slow
@pytest.mark.parametrize(
    "tests",
    [
        "@pytest.mark.skipif(not lib.QUICK, reason='slow')\ndef test_it(benchmark): benchmark(lib.parse)",
        "@pytest.mark.parametrize('n', [1] + [2] * lib.QUICK)\ndef test_it(benchmark, n): benchmark(lib.parse)",
        "if not lib.QUICK: pytest.skip(allow_module_level=True)\ndef test_it(benchmark): benchmark(lib.parse)",
    ],
    ids=["a mark", "a parameter", "a file"],
)
def test_a_case_that_the_change_takes_away_needs_a_waiver(live, tests):
    pytest_suite(live).write("bench/test_z.py", f"import lib, pytest\n{tests}").write("lib.py", LIBRARY + "QUICK = 1")
    assert edit(live.branch(), "lib.py", "QUICK = 1", "QUICK = 0").check("-k", "*test_it*").status == 2
    assert live.run("update", "-k", "ops", "--allow", "0%", "--reason", "meant").status == 0
    assert live.check("-k", "*test_it*").result["cases"][-1]["checks"][0]["reason"] == "waived"


@pytest.mark.parametrize(
    ("library", "size", "verdict"), [("1e5", 100, "fail"), ("1e6", 9000, "fail"), ("1e6", 100, "pass")]
)
def test_a_python_benchmark_is_compared_under_its_own_files_and_under_one(live, library, size, verdict):
    script = "import lib\ndef setup(): return lambda: lib.spin({})".format
    live.config(f"benchmarks: {{net: {{python: 'run.py:setup', {WIDE}}}}}")
    live.write("lib.py", LIBRARY).write("run.py", script(1500)).branch()
    run = live.write("lib.py", LIBRARY.replace("1e6", library) + "# Edited").write("run.py", script(size)).check()
    assert run.case["verdict"] == verdict and run.err.count(verdict.upper()) == 1


def test_a_suites_files_are_never_those_of_the_library_around_it():
    listing = Listing({"a": Entry(file="perf/tests/microbench/test_a.py"), "b": Entry(file="test_b.py")})
    own = ["perf/tests/helpers.py", "perf/tests/microbench/data/x.csv", "test_b.py", "conftest.py"]
    assert files_of_a_suite([*own, "perf/core.py", "lib.py", "bench/other.py"], [listing]) == set(own)


def test_only_cases_that_share_half_of_their_words_are_paired():
    def entries(**texts):
        return {name: Entry(words=text.split()) for name, text in texts.items()}

    assert similar_names(entries(a="p q r s", b="w x y z"), entries(c="p q t u", d="p q r t", e="w t u v")) == {
        "d": "a"
    }


def test_a_parameter_that_is_relabelled_from_outside_its_file_is_a_rename(live):
    tests = "import lib, pytest\n@pytest.mark.parametrize('label', [lib.LABEL])\n"
    tests += "def test_it(benchmark, label): benchmark(lib.parse)"
    pytest_suite(live, tests).write("lib.py", LIBRARY + "LABEL = 'old'").branch()
    (suite,) = edit(live, "lib.py", "'old'", "'new'").check().result["suites"]
    assert suite["renamed"] == {"bench/test_ops.py::test_it[old]": "bench/test_ops.py::test_it[new]"}


def enlarged_and_then_slowed(repo):
    """Makes a commit that only gives the benchmark more to do, and then one that slows the library."""
    pytest_suite(repo, SIZED).write("bench/conftest.py", FIXTURE(100)).commit()
    enlarged = repo.write("bench/conftest.py", FIXTURE(1000)).commit()
    return enlarged, edit(repo, "lib.py", "/ 1e6", "/ 2e5").commit()


@pytest.mark.slow
def test_bisect_passes_over_a_commit_that_only_enlarges_the_benchmark(live):
    _, slowed = enlarged_and_then_slowed(live)
    assert live.run("bisect", "main~2", "main").out.endswith(f"{slowed} is the first bad commit\n")


@pytest.mark.slow
def test_an_enlarged_benchmark_is_a_gap_in_its_history_and_no_step(live):
    enlarged, slowed = enlarged_and_then_slowed(live)
    (series,) = json.loads(live.run("history", "main~2..main", "--min-step", "50%", "--json", "-").out)["series"]
    assert [[each["commit"] for each in series[key]] for key in ("gaps", "steps", "creep")] == [
        [enlarged],
        [slowed],
        [],
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("fixture", "change"), [(FIXTURE(1000), 0), (f"from lib import new\n{FIXTURE(1000)}", 9)])
def test_the_anchor_runs_the_heads_suite_if_it_can_and_else_its_own(live, fixture, change):
    live.write("lib.py", LIBRARY).write("bench/test_ops.py", SIZED).write("bench/conftest.py", FIXTURE(100))
    live.config("benchmarks: {ops: {pytest: bench, budgets: {latency: {max_regression: 50%, max_drift: 2000%}}}}")
    assert live.run("update").status == 0
    live.commit()
    live.write("lib.py", f"{LIBRARY}new = 1").write("bench/conftest.py", fixture).branch()
    drift = live.check("--always-measure").case["checks"][1]
    assert drift["value"] == pytest.approx(change, rel=0.5, abs=0.5)


@pytest.mark.slow
def test_the_anchor_runs_its_own_suite_if_the_heads_does_not_build_there(live):
    live.write("lib.py", LIBRARY).write("bench/test_ops.py", SIZED).write("bench/conftest.py", FIXTURE(100))
    budgets = "{latency: {max_regression: 50%, max_drift: 2000%}}"
    live.config(f"benchmarks: {{ops: {{pytest: bench, build: python -m bench.make, budgets: {budgets}}}}}")
    assert live.write("bench/make.py", "").run("update").status == 0
    live.commit()
    live.write("lib.py", f"{LIBRARY}new = 1").write("bench/make.py", "from lib import new")
    live.write("bench/test_more.py", SIZED).branch()
    assert live.check("--always-measure").status == 0
