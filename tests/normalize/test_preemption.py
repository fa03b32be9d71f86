import numpy as np
import pytest

from perfgate.normalize.reduce import without_waits

NODES, RUNS = np.tile([0, 1, 2], 3), np.repeat([0, 1, 2], 3)
QUIET = np.tile([100.0, 10.0, 50.0], 3)


def corrected(waits_by_call):
    waits = np.reshape(waits_by_call, (3, 3)).sum(axis=1)
    return without_waits(QUIET + waits_by_call, NODES, RUNS, waits, 160 + waits)


def test_a_wait_comes_out_of_the_calls_that_held_it():
    assert corrected(np.array([0, 4000, 0, 3000, 0, 900, 0, 0, 0.0])) == pytest.approx(QUIET)


def test_a_node_that_waited_in_every_run_still_leaves_the_right_total():
    found = corrected(np.array([3000, 0, 0, 4000, 0, 0, 5000, 0, 0.0]))
    assert found.reshape(3, 3).sum(axis=1) == pytest.approx([160] * 3) and (found > 0).all()
