"""A project's own asv benchmarks."""

import pytest

from tests.suites import LIBRARY, WIDE, by_name, edit

pytestmark = pytest.mark.posix
SUITE = """
import pathlib
import lib


class Grid:
    params = ([1, 2, 3], ["a"])

    def setup_cache(self):
        pathlib.Path("made").write_text("yes")
        return {"key": 7}

    def setup(self, cache, size, text):
        if size == 2:
            raise NotImplementedError("too large")
        assert cache == {"key": 7} and pathlib.Path("made").exists() and not hasattr(self, "items")
        self.items = [size]
        lib.spin(3000)

    def teardown(self, cache, size, text):
        del self.items

    def time_all(self, cache, size, text):
        self.items.pop()
        lib.parse()

    time_all.skip_params = [(3, "a")]


def timeraw_import():
    return "lib.parse()", "import lib; lib.spin(5000)"


def peakmem_load():
    lib.load()


def time_render():
    lib.render()


def track_count():
    return len(lib.load())


def track_share():
    return 0.5


def track_heap():
    return len(lib.load()) / 1000


track_share.unit = "%"
track_heap.unit = "kB"
"""
LOAD = "\n\ndef load():\n    return b'x' * 1_000\n"


def test_each_type_is_run_as_asv_defines_it(live):
    units = "units: {unit: lower, '%': ignore}"
    live.config(f"benchmarks: {{g: {{asv: perf/asv.conf.json, {units}, {WIDE}}}}}").write("lib.py", LIBRARY + LOAD)
    live.write("perf/asv.conf.json", '\ufeff{\r\n  // Where they are\r\n  "benchmark_dir": "marks",\r\n}')
    live.write("perf/marks/__init__.py", "").write("perf/marks/paths.py", SUITE).branch()
    run = edit(edit(live, "lib.py", "spin(200)", "spin(3000)"), "lib.py", "1_000", "100_000_000").check()
    assert by_name(run, "verdict", "mode") == {
        "paths.Grid.time_all(1, 'a')": ("fail", "paired"),
        "paths.timeraw_import": ("fail", "paired"),
        "paths.peakmem_load": ("fail", "paired"),
        "paths.time_render": ("pass", "paired"),
        "paths.track_count": ("fail", "paired"),
        "paths.track_heap": ("fail", "paired"),
    }, run
    grid, raw, peak, _, count, heap = run.result["cases"]
    assert (count["samples"]["base"][0]["cost"], heap["samples"]["head"][0]["peak_bytes"]) == (1000, 1e8)
    assert max(grid["latency"]["base_us"], raw["latency"]["base_us"]) < 2000, "no setup is timed"
    assert ([check["name"] for check in peak["checks"]], peak["latency"]) == (["memory"], None)
    (suite,) = run.result["suites"]
    assert suite["left_out"] == ["paths.track_share"] and suite["skipped"]["paths.Grid.time_all(2, 'a')"] == "too large"
    assert len(suite["skipped"]) == 2 and live.git("status", "--short") == "M lib.py"


@pytest.mark.parametrize(
    ("path", "content", "message"),
    [
        ("asv.conf.json", "{benchmark_dir", "asv.conf.json is not asv's JSON"),
        ("asv.conf.json", '{"benchmark_dir": "absent"}', "there is no folder"),
        ("benchmarks/a.py", "import absent", "No module named 'absent'"),
        ("benchmarks/a.py", "def time_a():\n    1 / 0", "ZeroDivisionError"),
        ("benchmarks/a.py", "def track_a():\n    pass", "better for 'unit' (of a.track_a)"),
    ],
)
def test_a_broken_suite_is_an_error(live, path, content, message):
    live.config("benchmarks: {g: {asv: .}}").write("asv.conf.json", "{}").write("benchmarks/__init__.py", "")
    run = live.write(path, content).branch().check()
    assert run.status == 2 and message in run.out, run


def test_a_parameter_may_be_a_path_and_a_class_with_another_setup_is_another_benchmark(live):
    suite = """
        import lib
        def time_file(path): lib.render()
        time_file.params = [__file__]
        class {}:
            def setup(self): self.size = {}
            def time_it(self): lib.spin(self.size)
    """.format
    live.config(f"benchmarks: {{g: {{asv: marks, {WIDE}}}}}").write("lib.py", LIBRARY).write("marks/__init__.py", "")
    run = live.write("marks/a.py", suite("Small", 1)).branch().write("marks/a.py", suite("Large", 3000)).check()
    assert by_name(run, "mode") == {"a.time_file('marks/a.py')": "identical", "a.Large.time_it": "identical"}
    assert (run.result["suites"][0]["new"], run.result["suites"][0]["renamed"]) == (["a.Large.time_it"], {})


@pytest.mark.slow
def test_a_benchmark_past_its_timeout_is_timed_unless_both_sides_are(live):
    suite = "import time, lib\ntimeout = 0.03\ndef time_endless(): time.sleep(60)\ndef time_parse(): lib.parse()"
    live.config(f"benchmarks: {{g: {{asv: marks, {WIDE}}}}}").write("lib.py", LIBRARY).write("marks/__init__.py", "")
    run = edit(live.write("marks/a.py", suite).branch(), "lib.py", "return spin(200)", "time.sleep(0.1)").check()
    assert by_name(run, "verdict") == {"a.time_endless": "error", "a.time_parse": "fail"}


@pytest.mark.parametrize("mode", ["auto", "stored"])
def test_a_changed_benchmark_past_its_timeout_on_every_side_is_an_error(live, mode):
    live.config(f"benchmarks: {{g: {{asv: marks, {WIDE}}}}}").write("marks/__init__.py", "")
    live.write("marks/a.py", "import time\ntimeout = 0.03\ndef time_endless(): time.sleep(60)").branch()
    run = edit(live, "marks/a.py", "60", "600").check("--mode", mode)
    assert run.status == 2 and "Raise its `timeout`" in run.case["error"]
