"""A run's work is finished before its clock stops, or the run is refused."""

import array
import io
import subprocess
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool

import numpy as np
import pytest

from perfgate.worker.contract import WorkerError
from perfgate.worker.python.calling import Caller
from perfgate.worker.python.undone import lasting_suspects, refuse_undone_work


class Loader:
    """Has a length, but makes its items as it goes."""

    def __init__(self, seconds=0.002):
        self.seconds = seconds

    def __len__(self):
        return 3

    def __iter__(self):
        return (self.seconds and time.sleep(self.seconds) for _ in range(3))


@dataclass
class Reply:
    body: object


def test_futures_are_waited_for_and_a_lazy_iterable_with_a_length_is_consumed():
    with ThreadPoolExecutor(1) as pool, ThreadPool(1) as older:
        assert Caller().call(lambda: pool.submit(lambda: 7)) == Caller().call(lambda: older.apply_async(int, "7"))
        assert Caller().call(lambda: pool.submit(Loader))[1].items == 3
    assert [Caller().call(each)[1] for each in (lambda: [1], lambda: np.ones(2), {}.keys)] == [None] * 3


def test_a_result_that_holds_its_items_or_never_has_any_is_no_stream_but_a_pipe_is():
    wrapper = type("Detections", (), {"__iter__": lambda _: iter([1])})
    assert [Caller().call(each)[1] for each in (wrapper, lambda: array.array("h", [1]), io.StringIO)] == [None] * 3
    assert Caller().call(lambda: io.StringIO("a\nb"))[1].items == 2
    refuse_undone_work([array.array("h", bytes(1 << 22))], {}, 1000)


@pytest.mark.parametrize(
    "make", [lambda: (x for x in "a"), Future, Loader, lambda: map(time.sleep, [0.002]), threading.current_thread]
)
def test_work_deep_in_a_result_is_refused(make):
    with pytest.raises(WorkerError, match=r"result\['a'\]\.body\[0\]\.body is a .* would not be timed"):
        refuse_undone_work({"a": Reply([Reply(make())])}, {}, 1000)


def test_a_process_that_still_runs_is_refused():
    with subprocess.Popen([sys.executable, "-Sc", "input()"], stdin=subprocess.PIPE) as child:
        with pytest.raises(WorkerError, match="result is a Popen"):
            refuse_undone_work(child, {}, 1000)
        child.kill()


def test_finished_work_and_what_earlier_runs_held_are_not():
    (done := Future()).set_result(1)
    kept = Reply(x for x in "a")
    refuse_undone_work([done, Loader(0), np.ones(9), kept], lasting_suspects([kept]), 10**9)
    assert next(kept.body) == "a"
