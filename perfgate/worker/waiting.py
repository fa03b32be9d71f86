"""Works out how much of a call's wall time was lost to other programs, from the waits of all its threads.

Linux counts each thread's time in the run queue. Sleep, locks and I/O are not part of it, so they still count. So does
waiting behind the call's own threads. The counts do not say which waits overlapped, so the answer is a range.
"""

from __future__ import annotations

from typing import NamedTuple, Sequence

from .tasks import Use

# Waits that follow one another add up to at most this many times the longest that other programs surely caused.
MAX_WAITS_IN_A_ROW = 8


class Lost(NamedTuple):
    """Nanoseconds. The most is exact if the threads took turns, or if one of them was always ready to run."""

    least: int
    most: int


def lost_time(wall: int, threads: Sequence[Use], unread: Use, cores: int) -> Lost:
    """`unread` is the processor time of threads that ended unseen, and how long they may have waited."""
    ran = sum(each.ran for each in threads) + unread.ran
    # With a core for each thread, they do not wait behind each other.
    compete = len(threads) + bool(unread.ran) > cores
    surely = max(0, *(each.waited - (ran - each.ran) * compete for each in threads))
    perhaps = min(sum(each.waited for each in threads), MAX_WAITS_IN_A_ROW * surely) + unread.waited
    # No call is shorter than its work.
    most = max(0, min(perhaps, wall - max(ran // cores, *(each.ran for each in threads))))
    return Lost(min(surely, most), most)
