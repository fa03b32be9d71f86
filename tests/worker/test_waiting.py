"""The range of time that other programs took, from threads' counts that are made up."""

import pytest

from perfgate.worker.stopwatch import lost_time
from perfgate.worker.tasks import Use

NONE = Use(0, 0)
# The wall time, each thread's work and wait, the cores, and the time that was really lost.
CALLS = {
    "inline": (50, [(10, 40)], 1, 40),
    "inline, then a sleep": (60, [(10, 40)], 1, 40),
    "handed to a thread": (56, [(0, 6), (10, 40)], 1, 46),
    "two threads at once": (50, [(0, 0), (5, 45), (5, 40)], 1, 40),
    "two threads, quiet, then a sleep": (20, [(0, 0), (5, 5), (5, 4)], 1, 0),
    "a core each, quiet": (10, [(10, 0), (10, 0)], 2, 0),
}


@pytest.mark.parametrize("call", CALLS)
def test_the_most_is_what_was_lost(call):
    wall, threads, cores, lost = CALLS[call]
    assert lost_time(wall, [Use(*each) for each in threads], NONE, cores).most == lost


def test_a_sleep_that_overlapping_waits_could_hide_is_in_the_range():
    assert lost_time(60, [Use(0, 0), Use(5, 45), Use(5, 40)], NONE, 1) == (40, 50)


def test_work_that_ended_unseen_is_in_doubt_only_on_a_crowded_core():
    assert [lost_time(50, [NONE], Use(10, waited), 1) for waited in (0, 80)] == [(0, 0), (0, 40)]
