"""Which line gets the time of real Python code, under the real profiler. Each slow line is marked."""

import gc
import sys
import textwrap
import time
from collections import Counter
from functools import partial

import pytest

from perfgate.judge.stopping import PROFILES_TO_EXPLAIN
from perfgate.normalize.grouping import grouped
from perfgate.normalize.reduce import normalize
from perfgate.normalize.source import Source
from perfgate.traces.formats import load_trace
from perfgate.worker.python.positions import Positions, stack_of
from perfgate.worker.python.recorder import Recorder
from perfgate.worker.python.sampler import Sampler

pytestmark = pytest.mark.posix
WORK = {
    "a call in a tight loop": """
        def run():
            out = []
            for word in ["Word" * 300] * 500:
                if len(word) < 4000:
                    out.append(word.upper().title().swapcase())  # slow
    """,
    "an operator in a loop": """
        known = list(range(4000))
        def run():
            for number in range(4000, 4200):
                if number in known:  # slow
                    continue
                str(number)
    """,
    "an operator at the end of a function": """
        import numpy
        square = numpy.ones((200, 200), int)
        def product():
            half = square[:, :]
            return square @ half  # slow
        def run():
            result = product()
            return str(result.shape)
    """,
    "an operator that ends a helper in a loop": """
        known = list(range(4000))
        def is_known(number):
            return number in known  # slow
        def run():
            count = 0
            for number in range(4000, 4200):
                count += is_known(number)
    """,
    "an operator that ends the run": """
        words = list(range(500_000))
        def run():
            sum(range(20_000))
            return -1 in words  # slow
    """,
    "a lambda": "run = lambda: sum(range(300_000))  # slow",
    "an await beside a task that never ends": """
        import asyncio
        loop = asyncio.new_event_loop()
        async def idle():
            await asyncio.sleep(60)
        async def fetch():
            await asyncio.sleep(0.005)  # slow
        async def handle():
            await asyncio.gather(fetch(), fetch())
        task = loop.create_task(idle())
        def run():
            loop.run_until_complete(handle())
    """,
    "another thread beside one that sleeps": """
        import threading, time
        def idle():
            time.sleep(0.5)
        def count():
            for _ in range(300):
                sum(range(5000))  # slow
        threading.Thread(target=idle, daemon=True).start()
        def run():
            thread = threading.Thread(target=count)
            thread.start()
            thread.join()
    """,
    "a pool's job beside a heartbeat": """
        import threading, time
        from concurrent.futures import ThreadPoolExecutor
        def beat():
            for _ in range(300):
                time.sleep(0.0005)
        def job():
            time.sleep(0.005)  # slow
        threading.Thread(target=beat, daemon=True).start()
        def run():
            with ThreadPoolExecutor(1) as pool:
                pool.submit(job).result()
    """,
    "an await beside tasks that are cancelled": """
        import asyncio
        async def idle():
            await asyncio.sleep(60)
        async def fetch():
            await asyncio.sleep(0.005)  # slow
        async def handle():
            others = [asyncio.create_task(idle()) for _ in range(3)]
            await asyncio.wait_for(fetch(), 60)
        def run():
            asyncio.run(handle())
    """,
    "a native sleep that must not be interrupted": """
        import ctypes
        library = ctypes.CDLL(None)
        def run():
            assert library.usleep(5000) == 0  # slow
    """,
    "an operator after very many calls": """
        words = list(range(3_000_000))
        def step(number):
            return number
        def run():
            for number in range(60_000):
                step(number)
            found = -1 in words  # slow
            return step(found)
    """,
    "code with an alarm of its own": """
        import signal, time
        def run():
            usual = signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
            time.sleep(0.005)  # slow
            signal.signal(signal.SIGALRM, usual)
    """,
}


def profile_of(folder, source, runs=8, loops=1):
    (folder / "work.py").write_text(source := textwrap.dedent(source))
    exec(compile(source, str(folder / "work.py"), "exec"), namespace := {})
    recorder, run = Recorder(folder, loops), namespace["run"]
    for _ in range(runs):
        recorder.record(lambda: [run() for _ in range(loops)])
    recorder.write(folder / "trace.json", [])
    return normalize(load_trace(folder / "trace.json"), 0)


def by_line(profile, folder):
    files = {path.name: path.read_bytes() for path in folder.glob("*.py")}
    lines = grouped(profile, "line", [path[0] for path in Source(files.get).paths_of(profile.origins())])
    return {key.place.line: lines.times(key).sum() / lines.run_us.sum() for key in lines.groups}


@pytest.mark.parametrize("name", WORK)
def test_the_slow_line_gets_most_of_the_time(tmp_path, name):
    slow = next(number for number, line in enumerate(WORK[name].splitlines(), 1) if "# slow" in line)
    shares = Counter()
    for _ in range(PROFILES_TO_EXPLAIN):  # As many as an explanation rests on.
        shares.update(by_line(profile_of(tmp_path, WORK[name]), tmp_path))
    assert max(shares, key=shares.get) == slow, shares


@pytest.mark.slow
def test_a_late_operator_keeps_its_time_where_every_step_is_slow(tmp_path, monkeypatch):
    monkeypatch.setattr("perfgate.worker.python.tracer.SLOW_STEP_NS", 50)
    assert by_line(profile_of(tmp_path, WORK["an operator after very many calls"]), tmp_path).get(8, 0) > 0.1


def test_the_last_line_of_a_loop_does_not_get_the_time_of_the_others(tmp_path):
    source = """
        items = list(range(20_000))
        def run():
            for item in items:
                if isinstance(item, (bytes, bytearray, memoryview)):
                    continue
                if isinstance(item, (float, complex, str, range)):
                    continue
                last = item
    """
    shares = by_line(profile_of(tmp_path, source), tmp_path)
    assert shares[5] + shares[7] > 2 * shares.get(9, 0), shares


def test_the_start_of_a_very_short_run_is_sampled_too(tmp_path):
    source = """
        def run():
            first = sum(range(8000))
            return first + sum(range(1000))
    """
    shares = by_line(profile_of(tmp_path, source, runs=500), tmp_path)
    assert shares[3] > shares.get(4, 0), shares


def test_small_calls_are_counted_exactly_and_not_made_to_look_slow(tmp_path):
    source = """
        import time
        def small(each):
            return each
        def run():
            [small(each) for each in range(5000)]
            time.sleep(0.004)
    """
    profile = profile_of(tmp_path, source, runs=6, loops=2)
    assert {key.op: group.calls for key, group in profile.groups.items() if group.calls} == {"run": 1, "small": 5000}
    assert by_line(profile, tmp_path)[7] > 0.6 and len(profile.run_us) == 5


def test_no_collection_starts_while_another_threads_frames_are_read(tmp_path, request):
    """On Python 3.11, one that does can crash the process."""
    where = []

    def note(*_):
        where.extend(frame.f_code.co_name for frame in stack_of(sys._getframe()))

    request.addfinalizer(partial(gc.set_threshold, *gc.get_threshold()))
    request.addfinalizer(partial(gc.callbacks.remove, note))
    gc.callbacks.append(note)
    gc.set_threshold(1, 10**6)
    sampler = Sampler(Positions(tmp_path, None), {})
    sampler.sample(partial(time.sleep, 0.2), [])
    sampler.close()
    assert sampler.samples and where and "_take" not in where
