"""A benchmark runs under the conditions that its own tool gives it."""

import os
import shutil
import socket
import sys

import pytest

from tests.suites import LIBRARY, WIDE, by_name, edit, pytest_suite

POOL = """
import hashlib, concurrent.futures
DATA, POOL = bytes(2_000_000), concurrent.futures.ThreadPoolExecutor(4)
def setup(): return lambda: [each.name for each in POOL.map(hashlib.sha512, [DATA] * 4)]
"""


@pytest.mark.skipif(len(getattr(os, "sched_getaffinity", lambda _: ())(0)) < 2, reason="needs two cores, on Linux")
@pytest.mark.parametrize(("setting", "is_on_all"), [("", True), ("threads: 1", False)])
def test_sides_that_use_the_cores_differently_get_them_all(live, setting, is_on_all):
    live.config(f"benchmarks: {{net: {{python: 'run.py:setup', {WIDE.replace('100%', '9000%')}, {setting}}}}}")
    case = edit(live.write("run.py", POOL).branch(), "run.py", "POOL.map", "map").check().case
    assert any("ran on all cores" in note for note in case["notes"]) == is_on_all
    assert ("recorded" in case and case["recorded"] is not None) != is_on_all


@pytest.mark.slow
def test_a_case_comes_after_those_that_fill_its_fixture_or_its_global(live):
    tests = """
        import lib, pytest
        STORE = set()
        @pytest.fixture(scope="module")
        def index(): return set()
        def test_store(benchmark): benchmark(STORE.add, 1)
        def test_add(benchmark, index): benchmark(index.add, 1)
        def test_find(benchmark, index): benchmark(lambda: index and lib.parse())
        def test_find_stored(benchmark): benchmark(lambda: STORE and lib.parse())
    """
    run = edit(pytest_suite(live, tests).branch(), "lib.py", "spin(200)", "spin(3000)").check("-k", "*find*")
    assert by_name(run, "verdict") == {"test_find": "fail", "test_find_stored": "fail"}


@pytest.mark.slow
def test_a_suite_that_serves_on_a_fixed_port_is_compared(live):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    tests = f"""
        import lib, pytest, socket
        @pytest.fixture(scope="session")
        def server(): return socket.create_server(("127.0.0.1", {port}))
        def test_parse(benchmark, server): benchmark(lib.parse)
    """
    case = edit(pytest_suite(live, tests).branch(), "lib.py", "spin(200)", "spin(3000)").check().case
    assert case["verdict"] == "fail" and "one after the other" in case["notes"][0]


@pytest.mark.slow
@pytest.mark.parametrize("threads", [0, 1])
def test_each_asv_case_has_its_own_process_and_folder(live, threads):
    suite = f"""
        import os, pathlib, threading, lib
        [threading.Timer(60, print).start() for _ in range({threads})]
        assert os.path.exists(os.environ["ASV_CONF_DIR"] + "/asv.conf.json") and os.environ["ASV_PROJECT"] == "demo"
        class A:
            def setup(self):
                lib.parse = lib.render
                pathlib.Path("left").touch()
            def time_it(self): lib.parse()
        class B:
            def time_it(self): os.listdir() or lib.parse()
    """
    live.config(f"benchmarks: {{g: {{asv: asv.conf.json, {WIDE}}}}}").write("asv.conf.json", '{"project": "demo"}')
    live.write("lib.py", LIBRARY).write("benchmarks/__init__.py", suite).branch()
    run = edit(live, "lib.py", "spin(200)", "spin(3000)").check("--always-measure")
    assert by_name(run, "verdict") == {"A.time_it": "pass", "B.time_it": "fail"}


@pytest.mark.slow
def test_a_function_that_only_later_calls_reach_is_not_left_to_the_screen(live):
    tests = """
        import itertools, lib
        def test_write(benchmark, calls=itertools.count(1)): benchmark(lambda: next(calls) % 1000 or lib.parse())
    """
    run = edit(pytest_suite(live, tests).branch(), "lib.py", "spin(200)", "spin(201)").check()
    assert run.case["checks"][0]["reason"] != "unaffected"


def test_a_result_that_can_be_iterated_does_not_hide_its_call(live):
    script = """
        import lib
        class Network:
            def __iter__(self): yield lib.spin(20_000)
        def setup(): return lambda: lib.parse() and Network()
    """
    live.config(f"benchmarks: {{net: {{python: 'run.py:setup', {WIDE}}}}}").write("lib.py", LIBRARY)
    case = edit(live.write("run.py", script).branch(), "lib.py", "spin(200)", "spin(3000)").check().case
    assert {check["name"]: check["verdict"] for check in case["checks"]}["own_call"] == "fail"


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs a C compiler on Linux")
def test_each_process_has_its_own_pages_of_a_sides_compiled_code(live):
    source = """
        import ctypes, re
        def setup():
            library = ctypes.CDLL("./own.so")
            def run():
                with open("/proc/self/smaps") as maps:
                    (copied_kb,) = re.findall(r"r-xp .*own.so\\n(?:.*\\n)*?Anonymous: *(\\d+)", maps.read())
                assert int(copied_kb) > 0 and library.seven() == 7
            return run
    """
    build = "cc -shared -fPIC own.c -o own.so"
    live.config(f"benchmarks: {{net: {{python: 'b.py:setup', build: {build}, {WIDE}}}}}")
    live.write("own.c", "int seven(void) { return 7; }").write(".gitignore", "*.so").write("b.py", source).branch()
    run = live.write("own.c", "int seven(void) { return 3 + 4; }").check()
    assert (run.status, run.case["mode"]) == (0, "paired"), run
