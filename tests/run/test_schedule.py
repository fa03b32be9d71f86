import random

import numpy as np
import pytest

from perfgate.run.schedule import Plan, is_steady, more_warmup, turn_orders


@pytest.mark.parametrize("sides", [2, 3])
def test_each_side_goes_before_each_other_equally_often(sides):
    orders = turn_orders(range(sides), 20, random.Random(0))
    assert all(sorted(order) == list(range(sides)) for order in orders)
    assert sum(order.index(0) < order.index(1) for order in orders) == 10
    assert orders != turn_orders(range(sides), 20, random.Random(1))


def test_only_the_spread_of_the_rounds_decides_whether_a_pair_runs_on():
    base, wobble = np.full(10, 100.0), np.tile([1, -1], 5)
    assert is_steady(3 * (base + wobble), base)
    assert not is_steady(base + 10 * wobble, base)


def test_a_tiny_model_runs_long_blocks_after_a_long_warm_up():
    plan = Plan.fit(run_us=20, seconds=0.1)
    assert plan.timed >= 50 and plan.dropped >= 10 and plan.rounds >= 10
    assert more_warmup(100, 0.1) >= 50


def test_a_slow_model_wastes_no_run():
    assert Plan.fit(run_us=2e6, seconds=0.1) == Plan(dropped=0, timed=1, rounds=2)
    assert more_warmup(2e6, 0.1) == 0
