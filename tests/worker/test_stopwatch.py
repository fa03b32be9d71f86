"""Waiting behind other programs is left out of a time. Every other delay counts.

Each bound either follows from processor time that the test has counted, or lies far from what is planted.
"""

import hashlib
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from perfgate.normalize.reduce import LastRuns, normalize
from perfgate.traces.formats import load_trace
from perfgate.worker.contract import Took
from perfgate.worker.python.recorder import Recorder
from perfgate.worker.stopwatch import Stopwatch

pytestmark = pytest.mark.skipif(
    not Path("/proc/thread-self/schedstat").exists(), reason="needs Linux's run-queue times"
)
WORK_NS = 20_000_000
DATA = bytes(1 << 20)


def work():
    """Hashing lets go of the interpreter's lock, so threads compete only for the core."""
    end = time.thread_time_ns() + WORK_NS
    while time.thread_time_ns() < end:
        hashlib.sha256(DATA)


@pytest.fixture
def one_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    yield
    os.sched_setaffinity(0, cores)


@pytest.fixture
def crowded(one_core):
    """By programs that are not this process's descendants."""
    start = "for n in 1 2 3; do timeout 60 sh -c 'while :; do :; done' > /dev/null & echo $!; done"
    neighbours = subprocess.run(["sh", "-c", start], stdout=subprocess.PIPE, text=True, check=True).stdout.split()
    yield
    subprocess.run(["sh", "-c", f"kill {' '.join(neighbours)}"], check=True)


def in_works(call):
    (timing,) = Stopwatch().time(call, 1)
    return timing.own / WORK_NS, timing.waited / WORK_NS


def at_a_low_priority(call):
    """It then waits about nine times as long as it works. It needs a new thread, as `nice` is for good."""
    with ThreadPoolExecutor(1, initializer=os.nice, initargs=[5]) as thread:
        return thread.submit(in_works, call).result()


def test_waiting_behind_other_programs_is_left_out(crowded):
    own, waited = at_a_low_priority(work)
    assert own > 0.9 and waited > own


def test_a_sleep_counts_on_a_crowded_core(crowded):
    # A thread that loses its core just as it goes to sleep spends that sleep in the queue. So there are many.
    assert in_works(lambda: (work(), [time.sleep(WORK_NS / 1e9) for _ in range(10)]))[0] > 4.9


def test_a_lock_counts_on_a_crowded_core(crowded):
    (lock := threading.Lock()).acquire()
    assert in_works(lambda: [lock.acquire(timeout=WORK_NS / 1e9) for _ in range(10)])[0] > 3.9


def test_waiting_behind_its_own_threads_counts(one_core):
    def with_three_helpers():
        helpers = [threading.Thread(target=work) for _ in range(3)]
        for helper in helpers:
            helper.start()
        work()
        for helper in helpers:
            helper.join()

    assert in_works(with_three_helpers)[0] > 3.8


def test_waiting_behind_its_own_child_counts(one_core):
    def childs_ns():
        return int(Path(f"/proc/{child.pid}/schedstat").read_text().split()[0])

    def until_the_child_has_worked():
        started, end = time.thread_time_ns(), childs_ns() + 2 * WORK_NS
        while childs_ns() < end:
            hashlib.sha256(DATA)
        worked.append((time.thread_time_ns() - started) / WORK_NS)

    worked = []
    with subprocess.Popen(
        [sys.executable, "-Sc", "print(flush=True)\nwhile True: pass"], stdout=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        own, _ = in_works(until_the_child_has_worked)
        child.kill()
    assert own > worked[0] + 1.5


def test_elsewhere_it_is_wall_time(crowded, monkeypatch):
    monkeypatch.setattr("perfgate.worker.tasks._open_counters", lambda _: None)
    own, waited = at_a_low_priority(work)
    assert own > 2 and waited == 0


def on_a_new_thread():
    (thread := threading.Thread(target=work)).start()
    thread.join()


def in_a_child():
    subprocess.run([sys.executable, "-Sc", f"import time\nwhile time.process_time_ns() < {WORK_NS}: pass"], check=True)


@pytest.mark.parametrize("call", [on_a_new_thread, in_a_child])
def test_the_wait_of_a_thread_or_child_that_has_ended_is_left_out(crowded, monkeypatch, call):
    monkeypatch.setattr(threading.Thread, "_bootstrap_inner", threading.Thread._bootstrap_inner)  # To be put back.
    monkeypatch.setattr(os, "waitpid", os.waitpid)

    def timed():
        (stopwatch := Stopwatch()).tasks.note_endings()
        return stopwatch.time(call, 1)[0]

    with ThreadPoolExecutor(1, initializer=os.nice, initargs=[5]) as thread:
        timing = thread.submit(timed).result()
    assert 0.9 * WORK_NS < timing.cpu < 1.1 * timing.own < timing.waited


def test_a_planted_slowdown_needs_no_processor_clock(monkeypatch):
    monkeypatch.setattr("perfgate.worker.stopwatch.thread_time_ns", lambda: 0)
    assert 100_000 <= min(Stopwatch().spin(100_000) for _ in range(50)) < 1_000_000


def test_a_run_that_times_its_own_calls_leaves_out_what_is_around_them():
    (timing,) = Stopwatch().time(lambda: time.sleep(0.05) or Took(300), 1)
    assert timing.own + timing.waited == 300


def test_a_profile_keeps_all_of_a_sleep_while_its_sampler_waits_for_a_core(crowded, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 1)  # The sampler is then confined to the crowded core too.
    recorder, stopwatch = Recorder(tmp_path, 1), Stopwatch()
    timings = stopwatch.time(lambda: recorder.record(lambda: time.sleep(0.008)), 13)[1:]
    recorder.write(tmp_path / "trace.json", [])
    waits_us, times_us = np.array([(each.waited, each.own) for each in timings]).T / 1000
    profile = normalize(load_trace(tmp_path / "trace.json"), LastRuns(np.ones(12, bool), waits_us, times_us))
    assert np.median(profile.run_us) == pytest.approx(8000, rel=0.15)


@pytest.mark.parametrize("only_polls", [False, True])
def test_the_waits_of_a_call_that_only_polls_are_not_taken_from_its_time(monkeypatch, only_polls):
    monkeypatch.setattr("perfgate.worker.tasks.RunQueue.waited_ns", lambda _: time.perf_counter_ns() // 2)
    (timing,) = Stopwatch(only_polls).time(lambda: time.sleep(0.1), 1)
    assert (timing.waited < timing.own / 4) == only_polls
