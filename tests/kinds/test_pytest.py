"""A project's own pytest benchmarks, run by the real pytest."""

import json

import pytest

from tests.suites import TESTS, by_name, edit, pytest_suite

pytestmark = pytest.mark.posix
EVERY_FORM = """
import asyncio
import functools
import pytest
from pytest_codspeed import BenchmarkFixture
import lib


@pytest.mark.parametrize("text", ["a b", "ü]"])
def test_call(benchmark: BenchmarkFixture, text, unit):
    benchmark.extra_info["text"] = text
    assert benchmark(lambda n, function: function(), 1, function=lib.parse) > unit
    assert benchmark.stats["mean"] == benchmark.stats.stats.min > 0


def test_decorator(benchmark):
    @benchmark
    def result():
        return lib.parse()

    assert result > 0


def test_pedantic(benchmark):
    calls = []

    def setup():
        lib.spin(3000)
        return ([1],), {}

    benchmark.pedantic(lambda items: (items.pop(), calls.append(lib.parse())), setup=setup, rounds=3)
    assert len(calls) == 3


def test_single_use(benchmark):
    items = [1]
    benchmark.pedantic(lambda: (items.pop(), lib.parse()))


def test_few_inputs(benchmark):
    items = [1, 2, 3]
    benchmark.pedantic(lambda: (items.pop(), lib.parse()), rounds=3)


def test_cold(benchmark):
    benchmark.pedantic(functools.cache(lib.parse), setup=lambda: None)


@pytest.fixture
def looked_up(request):
    return request.getfixturevalue("benchmark")


@pytest.mark.parametrize("function", [lib.parse], ids=str)
def test_looked_up(looked_up, function):
    looked_up(function)


@pytest.mark.benchmark(group="marked")
def test_mark(unit):
    lib.parse()


class TestLazy:
    def test_generator(self, benchmark):
        assert len(list(benchmark(lambda: (lib.parse() for _ in range(1))))) == 1

    def test_coroutine(self, benchmark):
        async def parse():
            return lib.parse()

        assert asyncio.run(benchmark(parse)) > 0


def test_that_is_no_benchmark():
    assert False


@pytest.mark.slow
def test_deselected(benchmark):
    assert False
"""
CONFTEST = """
import pytest


@pytest.fixture(scope="session")
def unit():
    return 1


def pytest_configure(config):
    assert config.pluginmanager.hasplugin("benchmark")


def pytest_benchmark_update_json(config, benchmarks, output_json):
    pass
"""
OPTIONS = """
[pytest]
addopts = -n 2 --cov=lib --benchmark-skip --benchmark-columns min,max --codspeed --junitxml=out.xml --strict-markers
markers = slow
filterwarnings = error
"""


@pytest.mark.slow
def test_every_form_of_benchmark_catches_a_slowdown_under_the_projects_own_options(live, monkeypatch):
    monkeypatch.delenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD")
    pytest_suite(live, EVERY_FORM).write("bench/conftest.py", CONFTEST).write("pytest.ini", OPTIONS)
    edit(live, "perfgate.yaml", "pytest: bench", """pytest: 'bench -m "not slow"'""").branch()
    # The cases that a process calls only once may need more pairs.
    run = edit(live, "lib.py", "spin(200)", "spin(3000)").check("--time-limit", "40s")
    verdicts = by_name(run, "verdict")
    assert (run.status, len(verdicts), set(verdicts.values())) == (1, 11, {"fail"}), run
    assert run.case["name"] == "ops[bench/test_ops.py::test_call[a b]]"
    assert by_name(run, "latency")["test_pedantic"]["base_us"] < 2000, "its setup is not timed"
    assert live.git("status", "--short") == "M lib.py"


def test_a_failure_names_its_line_and_its_command_approves_it_alone(live):
    pytest_suite(live).branch()
    run = edit(live, "lib.py", "    return spin(200)", "    time.sleep(0.003)\n    return spin(200)").check()
    assert by_name(run, "verdict", "mode") == {"test_parse": ("fail", "paired"), "test_render": ("pass", "paired")}
    assert (run.case["culprit"]["file"], run.case["culprit"]["text"]) == ("lib.py", "time.sleep(0.003)")
    assert f"update -k '{run.case['name']}' --allow" in run.out
    assert live.run("update", "-k", run.case["name"], "--allow", "9000%", "--reason", "safer").status == 0
    assert list(live.baseline("ops")["approval"]["sizes"]) == [run.case["name"]]
    assert by_name(live.check(), "verdict") == {"test_parse": "accepted", "test_render": "pass"}


@pytest.mark.slow
def test_a_call_of_nanoseconds_is_timed_in_a_loop(live):
    pytest_suite(live).write("lib.py", "def parse():\n    return 1\n\n\nrender = parse\n").branch()
    run = edit(live, "lib.py", "return 1", "return sum(range(50))").check("-k", "*parse]")
    assert run.status == 1 and run.case["latency"]["base_us"] < 0.5 and len(run.result["cases"]) == 1, run


@pytest.mark.slow
def test_new_removed_renamed_and_skipped_benchmarks_are_listed(live):
    extra = "\n\ndef test_{}(benchmark):\n    {}benchmark(lib.spin, {})\n".format
    pytest_suite(live, "import pytest" + TESTS + extra("gone", "", 1) + extra("gpu", "", 2)).branch()
    now = TESTS.replace("test_parse", "test_read") + extra("fresh", "", 3) + extra("gpu", "pytest.skip('no GPU'); ", 2)
    run = edit(live.write("bench/test_ops.py", "import pytest" + now), "lib.py", "spin(200)", "spin(3000)").check()
    assert by_name(run, "verdict", "mode") == {
        "test_read": ("fail", "paired"),
        "test_render": ("pass", "paired"),
        "test_fresh": ("pass", "paired"),
        "test_gpu": ("error", "paired"),
    }
    suite = json.loads(json.dumps(run.result["suites"][0]).replace("bench/test_ops.py::test_", ""))
    assert [suite[key] for key in ("new", "removed", "renamed", "skipped")] == [
        *(["fresh"], ["gone"], {"parse": "read"}, {"gpu": "no GPU"})
    ]
    assert [each.partition("::")[2] for each in run.result["loosened"]] == ["test_gone]: benchmark removed"]
    assert "1 renamed: " in run.out and "both sides ran the head's version" in run.out


@pytest.mark.slow
def test_a_case_is_known_by_its_place_but_not_by_code_that_other_fixtures_feed(live):
    tests = """
        import pytest, lib
        small, large = (pytest.fixture(lambda n=n: n, name=name) for name, n in (("small", 1), ("large", 3000)))
        @pytest.mark.parametrize("size", [lib.SIZE])
        def test_sized(benchmark, size): benchmark(lib.spin, size)
    """
    other = (
        "import lib\nfrom test_ops import small, large\ndef test_{0}(benchmark, {0}): benchmark(lib.spin, {0})".format
    )
    edit(pytest_suite(live, tests), "lib.py", "time\n", "time\nSIZE = 100\n").write("bench/test_b.py", other("small"))
    run = edit(live.branch(), "lib.py", "100", "3000").write("bench/test_b.py", other("large")).check()
    assert by_name(run, "verdict", "mode") == {"test_large": ("pass", "paired"), "test_sized[3000]": ("fail", "paired")}


@pytest.mark.slow
def test_a_benchmark_may_need_what_another_file_does_as_it_is_collected(live):
    pytest_suite(live, "import builtins\ndef test_a(benchmark): benchmark(builtins.work)")
    live.write("bench/test_first.py", "import builtins, lib\nbuiltins.work = lib.parse").branch()
    assert edit(live, "lib.py", "spin(200)", "spin(3000)").check().case["verdict"] == "fail"


@pytest.mark.slow
def test_bisect_follows_a_renamed_benchmark(live):
    good = pytest_suite(live).commit()
    slow = edit(
        edit(live, "lib.py", "spin(200)", "spin(3000)"), "bench/test_ops.py", "test_parse", "test_read"
    ).commit()
    assert f"{slow} is the first bad commit" in live.run("bisect", good, "main", "-k", "*read]").out


@pytest.mark.parametrize(
    ("tests", "message"),
    [
        (TESTS.replace("parse) > 0", "parse) < 0"), "the benchmark failed: assert 200 < 0"),
        ("import absent" + TESTS, "No module named 'absent'"),
        ("def test_plain():\n    pass", "the suite has no benchmark"),
        ("import pytest\npytestmark = pytest.mark.skip('later')" + TESTS, "the benchmark is skipped: later"),
        (TESTS.replace("assert benchmark(lib.parse)", "__import__('os')._exit(0) #"), "test_parse"),
    ],
    ids=["assertion", "collection", "empty", "skipped", "exit"],
)
def test_a_broken_suite_is_an_error(live, tests, message):
    run = pytest_suite(live).branch().write("bench/test_ops.py", tests).check()
    assert run.status == 2 and message in run.out, run


@pytest.mark.slow
def test_a_benchmark_that_fails_only_at_the_base_is_new(live):
    edit(pytest_suite(live), "lib.py", "spin(200)", "0").branch()
    run = pytest_suite(live).check()
    assert (run.status, by_name(run, "mode")) == (0, {"test_parse": "new", "test_render": "paired"})
    assert "was not compared, because at the base" in run.err


@pytest.mark.slow
def test_a_benchmark_that_needs_an_ignored_file_is_never_new(live):
    pytest_suite(
        live, TESTS.replace("    assert benchmark(lib.parse)", "    open('data'); assert benchmark(lib.parse)")
    )
    run = live.write(".gitignore", "data").write("data", "").branch().write("other.py", "").check()
    assert by_name(run, "verdict") == {"test_parse": "error", "test_render": "pass"}


def test_a_suite_that_the_base_lacks_is_new(live):
    run = pytest_suite(live.branch()).check()
    assert (run.status, set(by_name(run, "mode").values())) == (0, {"new"}), run


@pytest.mark.slow
@pytest.mark.parametrize("grows", ["IN_THE_TEST", "IN_THE_FIXTURE"])
def test_an_earlier_cases_peak_hides_no_growth_of_one_that_shares_its_fixture(live, grows):
    tests = """
import lib, pytest
@pytest.fixture(scope="module")
def shared(): return [len(b"x" * lib.IN_THE_FIXTURE)]
def test_large(benchmark, shared): benchmark(lambda: len(b"x" * 300_000_000))
def test_small(benchmark, shared): benchmark(lambda: len(b"x" * lib.IN_THE_TEST))
"""
    sizes = "IN_THE_TEST = IN_THE_FIXTURE = 1000\n"
    live.write("lib.py", sizes).write("bench/test_ops.py", tests)
    live.config("benchmarks: {ops: {pytest: bench, budgets: {memory: {max_regression: 50%}}}}").branch()
    case = live.write("lib.py", f"{sizes}{grows} = 100_000_000").check("-k", "*small*").case
    assert {check["name"]: check["verdict"] for check in case["checks"]}["memory"] == "fail"
