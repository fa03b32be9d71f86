"""Small suites whose cases sleep or spin, so that a planted effect is too large to miss."""

LIBRARY = """
import time


def spin(microseconds):
    end = time.perf_counter() + microseconds / 1e6
    while time.perf_counter() < end:
        pass
    return microseconds


def parse():
    return spin(200)


def render():
    return spin(300)
"""
TESTS = """
import lib


def test_parse(benchmark):
    assert benchmark(lib.parse) > 0


def test_render(benchmark):
    assert benchmark(lib.render) > 0
"""
WIDE = "budgets: {latency: {max_regression: 100%}}, time_limit: 5s"


def pytest_suite(repo, tests=TESTS, settings=""):
    repo.config(f"benchmarks: {{ops: {{pytest: bench, {WIDE}, {settings}}}}}")
    return repo.write("lib.py", LIBRARY).write("bench/test_ops.py", tests).write(".gitignore", "__pycache__")


def edit(repo, path, old, new):
    text = (repo.root / path).read_text()
    assert old in text
    return repo.write(path, text.replace(old, new))


def by_name(run, *fields):
    """Gives some fields of each case, by the last part of its name."""
    cases = {case["name"].partition("[")[2][:-1].rpartition("::")[2]: case for case in run.result["cases"]}
    return {
        name: tuple(case[each] for each in fields) if fields[1:] else case[fields[0]] for name, case in cases.items()
    }
