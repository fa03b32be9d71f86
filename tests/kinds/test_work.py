"""All of a Python benchmark's work is measured, in the same runs on both sides."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from perfgate.worker import memory

pytestmark = pytest.mark.posix
WIDE = "latency: {max_regression: 9000%}"


def benchmark(repo, source, budgets=WIDE, settings=""):
    repo.config(
        f"benchmarks: {{net: {{python: 'bench.py:setup', time_limit: 0.1s, budgets: {{{budgets}}}, {settings}}}}}"
    )
    return repo.write("bench.py", source)


def changed(repo, source, was, now, **options):
    """The result of a change to `net.py`, which holds the setup."""
    benchmark(repo, "from net import setup", **options).write("net.py", source.format(was)).branch()
    return repo.write("net.py", source.format(now)).gate().cases[0]


def failed(case, name):
    assert not case.error
    check = next(each for each in case.checks if each.name == name)
    assert check.verdict == "fail", check
    return check


def test_prepare_is_not_timed_and_both_sides_make_the_same_runs_and_tear_down(live, tmp_path):
    source = f"""
        import itertools, os, time
        def setup():
            numbers, seen = itertools.count(), []
            def prepare():
                time.sleep(0.01)
                return next(numbers)
            def run(number):
                seen.append(number)
                time.sleep({{}} / (1 + number) ** 2)
            yield prepare, run
            assert seen == list(range(len(seen)))
            with open({str(tmp_path / "runs")!r}, "a") as file:
                print(len(seen), file=file)
    """
    case = changed(live, source, 0, 0.02)
    counts = (tmp_path / "runs").read_text().split()
    assert len(counts) == 2 * (1 + case.pairs) >= 10 and counts[::2] == counts[1::2]
    assert case.latency.base_us < 5000


def test_a_result_is_gone_before_the_next_run_and_a_default_outlives_a_prepare_that_returns_nothing(live):
    source = """
        import weakref
        class Large: pass
        def setup():
            alive = weakref.WeakSet()
            def run(steps=3):
                assert steps == 3 and not alive
                alive.add(made := Large())
                return made
            return {}.clear, run
    """
    assert not benchmark(live, source).branch().gate().cases[0].error


def test_a_run_whose_decorator_supplies_a_keyword_is_given_nothing_by_prepare(live):
    source = """
        import functools
        def query(*, db): return sum(range(db))
        def setup():
            return {}.clear, functools.wraps(query)(lambda: query(db=1000))
    """
    assert not benchmark(live, source).branch().gate().cases[0].error


def test_teardown_follows_a_failed_run_and_a_child_gets_an_empty_stdin(live, tmp_path):
    source = f"""
        import pathlib, subprocess
        async def setup():
            yield lambda: 1 / len(subprocess.check_output("cat"))
            pathlib.Path({str(tmp_path / "closed")!r}).touch()
    """
    assert "ZeroDivisionError" in benchmark(live, source).branch().gate().cases[0].error
    assert (tmp_path / "closed").exists()


@pytest.mark.parametrize(
    ("run", "error"),
    [
        ("lambda lines=io.StringIO('a\\n' * 8): (line for line in lines)", "(a Python benchmark has `prepare`)"),
        ("lambda pool=ThreadPoolExecutor(1): pool.submit(time.sleep, 1) and None", "threads unfinished"),
        ("lambda: [(x for x in 'a')]", "result[0] is a generator"),
    ],
)
def test_a_run_that_does_not_do_its_work_is_refused(live, run, error):
    source = f"import io, time\nfrom concurrent.futures import ThreadPoolExecutor\ndef setup(): return {run}"
    assert error in benchmark(live, source).branch().gate().cases[0].error


@pytest.mark.slow
def test_cpu_time_and_memory_count_child_processes(live):
    source = """
        import time
        from concurrent.futures import ProcessPoolExecutor
        BIG, held = {}, []
        def work():
            held.append(b"x" * (200 << 20) if BIG and not held else None)
            end = time.process_time() + 0.02
            while BIG and time.process_time() < end: pass
        def setup():
            return lambda pool=ProcessPoolExecutor(1): (pool.submit(work), time.sleep(0.03))[0]
    """
    case = changed(
        live, source, 0, 1, budgets=f"{WIDE}, cpu_time: {{max_regression: 99%}}, memory: {{max_regression: 50%}}"
    )
    assert failed(case, "cpu_time").value > 2 and "Its child processes hold 2" in failed(case, "memory").message


@pytest.mark.slow
def test_without_proc_the_processor_time_of_children_is_unknown_and_never_zero(live, monkeypatch):
    monkeypatch.setattr("perfgate.run.family.HAS_PROC", False)
    source = "import subprocess\ndef setup(): return lambda child=subprocess.Popen(['sleep', '60']): {}"
    case = changed(live, source, 0, 1, budgets=f"{WIDE}, cpu_time: {{max_regression: 900%}}")
    assert case.verdict == "error" and "gives no cpu_time" in case.checks[-1].message


@pytest.mark.slow
def test_a_slower_start_and_more_memory_each_name_their_line(live, job):
    job.install("heavy", 1, {"heavy/__init__.py": "import time; time.sleep(0.4)"})
    source = """
        import time
        {0[0]}
        def setup():
            for _ in range(3000): pass
            {0[1]}
            {0[2]}
            return lambda: len(held)
    """
    budgets = ", ".join(f"{name}: {{max_regression: 30%}}" for name in ("cold_start", "load_time", "memory"))
    was, now = ("", "held = b''", "pass"), ("import heavy", "held = b'x' * (40 << 20)", "time.sleep(0.15)")
    case = changed(live, source, was, now, budgets=f"{WIDE}, {budgets}")
    causes = [failed(case, name).start_up_cause for name in ("cold_start", "memory", "load_time")]
    assert [(each.file, each.line) for each in causes] == [("net.py", 2), ("net.py", 5), ("net.py", 6)]
    assert "net.py:2, which imports heavy, adds" in failed(case, "cold_start").message


def test_bytecode_that_only_the_head_has_is_not_used(live):
    benchmark(live, "import net\ndef setup(): return lambda: net.A").write("net.py", "A = 2").write(
        ".gitignore", "*.pyc"
    )
    subprocess.run([sys.executable, "-m", "compileall", "--invalidation-mode=unchecked-hash", live.root], check=True)
    assert live.write("net.py", "A = 1").branch().gate().cases[0].outputs[0].max_abs_error == 0


@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs two cores on Linux")
@pytest.mark.parametrize("threads", [1, 2])
def test_every_thread_has_as_many_cores_as_the_config_gives(live, tmp_path, threads):
    source = f"""
        import os
        from concurrent.futures import ThreadPoolExecutor
        def setup():
            pool, seen = ThreadPoolExecutor(1), []
            yield lambda: seen.append(len(pool.submit(os.sched_getaffinity, 0).result()))
            open({str(tmp_path / "cores")!r}, "w").write(str(seen[-1]))
    """
    assert (
        benchmark(live, source, settings=f"threads: {threads}")
        .run("show", "bench.py:setup", "--threads", threads)
        .status
        == 0
    )
    assert (tmp_path / "cores").read_text() == str(threads)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_detached_child_ends_when_the_gate_is_killed_during_warm_up(repo, tmp_path):
    source = f"""
        import os, subprocess, time
        def setup():
            child = subprocess.Popen(["sleep", "300"], start_new_session=True)
            os.symlink(str(child.pid), {str(tmp_path / "pid")!r})
            return lambda: time.sleep(300)
    """
    command = [sys.executable, "-m", "perfgate", "show", "bench.py:setup"]
    with subprocess.Popen(command, cwd=benchmark(repo, source).root) as gate:
        while not (tmp_path / "pid").is_symlink():
            assert gate.poll() is None
            time.sleep(0.02)
        child = psutil.Process(int((tmp_path / "pid").readlink().name))
        gate.send_signal(signal.SIGKILL)
    deadline = time.monotonic() + 30
    while any(each.pid == child.pid and each.info["status"] != "zombie" for each in psutil.process_iter(["status"])):
        assert time.monotonic() < deadline


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_memory_without_a_high_water_mark_is_never_zero(monkeypatch):
    peak = memory.PeakMemory()
    monkeypatch.setattr(memory, "_largest", lambda _: 0)
    monkeypatch.setattr(memory, "_status", lambda _: b"")
    assert peak.look() is None
    for kilobytes in (900, 100):
        monkeypatch.setattr(memory, "_status", lambda _, size=kilobytes: b"VmRSS:\t%d kB\n" % size)
        assert peak.look() == 900 << 10


@pytest.mark.download
def test_a_jax_array_that_is_not_returned_is_still_computed(repo):
    source = """
        import jax, jax.numpy as jnp
        def setup():
            x, step = jnp.ones((200, 200)), jax.jit(lambda x: jax.lax.fori_loop(0, {}, lambda _, y: jnp.tanh(y @ x), x))
            return lambda: step(x) is None
    """
    repo.write("requirements.txt", "jax")
    settings = "requirements: requirements.txt, threads: 1"
    case = changed(repo, source, 5, 50, budgets="latency: {max_regression: 99%}", settings=settings)
    assert failed(case, "latency").value > 4


@pytest.mark.skipif("PERFGATE_TEST_TORCH_PYTHON" not in os.environ, reason="needs PERFGATE_TEST_TORCH_PYTHON")
def test_more_graphs_of_torch_compile_are_an_exact_change(repo, monkeypatch):
    source = """
        import torch
        def setup():
            step = torch.compile(lambda x: x.sin(), backend="eager", dynamic=False)
            return lambda: [step(torch.ones(size)) for size in {}]
    """
    monkeypatch.setenv("PERFGATE_PYTHON", os.environ["PERFGATE_TEST_TORCH_PYTHON"])
    case = changed(repo, source, (2, 2), (2, 3), settings="threads: 1")
    assert "torch.compile graphs: 1 → 2" in [each.message for each in case.exact_changes], case.error
