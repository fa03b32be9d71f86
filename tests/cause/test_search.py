"""The search for a cause, on made-up changes whose timings have seeded noise."""

import math
import random
from statistics import fmean

import pytest

from perfgate.cause.edits import Edit
from perfgate.cause.search import Search
from perfgate.stats.intervals import Risk, sequential

EDITS = [Edit("hunk", str(number)) for number in range(41)]


class MadeUp:
    """`cost` gives the ratio of a set of edits' numbers, or None if it does not run."""

    def __init__(self, cost, seed):
        self.cost, self.random, self.measured, self.count = cost, random.Random(seed), {}, 0

    def logs(self, edits, pairs):
        self.count += 1
        ratio = self.cost({int(each.name) for each in edits})
        return ratio and [math.log(ratio) + self.random.gauss(0, 0.02) for _ in range(pairs)]

    def exceeds(self, edits, threshold, care):
        logs = self.logs(edits, 1 + 2 * care)
        return logs and fmean(logs) > threshold

    def measure(self, edits):
        if edits not in self.measured:
            logs = self.logs(edits, 7)
            self.measured[edits] = logs and sequential(logs, Risk(0.01))
        return self.measured[edits]


def causes(cost, seed, suspect=None, total=None, ties=()):
    experiments, edits = MadeUp(cost, seed), random.Random(seed).sample(EDITS, len(EDITS))
    search = Search([[each] for each in edits], ties, lambda edit: edit.name == str(suspect), experiments)
    search.run(math.log(total or cost(set(range(len(EDITS))))), math.log(1.05))
    finding = search.finding
    return finding and [{int(each.name) for each in part.edits} for part in finding.parts], experiments.count


CHANGES = {
    "one edit": (lambda s: 1.4 if 7 in s else 1, [{7}]),
    "two that are slow only together": (lambda s: 1.4 if {7, 30} <= s else 1, [{7, 30}]),
    "two independent causes": (lambda s: (1.8 if 30 in s else 1) * (1.3 if 7 in s else 1), [{30}, {7}]),
    "a small cause beside a huge one": (lambda s: (20 if 30 in s else 1) * (1.3 if 7 in s else 1), [{30}, {7}]),
    "one that needs an import": (lambda s: 1 if 7 not in s else 1.4 if 2 in s else None, [{2, 7}]),
    "one beside a rename in two places": (lambda s: None if (3 in s) != (9 in s) else 1.4 if 7 in s else 1, [{7}]),
    "one beside a large call that was replaced": (lambda s: 1 + 0.45 * (7 in s) + 0.9 * ((3 in s) - (9 in s)), [{7}]),
    "one beside a small call that was replaced": (lambda s: 1 + 0.5 * (7 in s) + 0.25 * ((3 in s) - (9 in s)), [{7}]),
    "one beside a key that was renamed twice": (lambda s: 1 + (7 in s) + 5 * ((3 in s) != (9 in s)), [{7}]),
    "one beside a speed-up": (lambda s: (2 if 7 in s else 1) * (0.75 if 9 in s else 1), [{7}]),
    "one that a harmless edit needs": (lambda s: 1.4 if 7 in s else None if 9 in s else 1, [{7}]),
}


@pytest.mark.parametrize("name", CHANGES)
def test_exactly_the_guilty_edits_are_found(name):
    cost, right = CHANGES[name]
    assert [causes(cost, seed)[0] for seed in range(30)] == [right] * 30


def test_either_of_two_edits_is_enough_and_both_are_named():
    for seed in range(10):
        assert sorted(map(sorted, causes(lambda s: 1.4 if s & {7, 30} else 1, seed)[0])) == [[7], [30]]


def test_an_edit_whose_cost_another_makes_up_for_is_not_named():
    def cost(edits):
        return (1.5 if 3 in edits and 9 not in edits else 1) * (1.4 if 7 in edits else 1)

    assert [causes(cost, seed, suspect=3)[0] for seed in range(10)] == [[{7}]] * 10


def test_half_of_a_move_is_not_named_though_it_costs_as_much_as_the_cause():
    def cost(edits):
        return 1 + 0.4 * ((7 in edits) + (3 in edits) - (9 in edits))

    assert [causes(cost, seed, suspect=3, ties=[(EDITS[3], EDITS[9])])[0] for seed in range(10)] == [[{7}]] * 10


def test_nothing_is_named_if_no_edit_reproduces_the_slowdown():
    assert [causes(lambda _: 1, seed, total=1.4)[0] for seed in range(30)] == [None] * 30


def test_a_right_hint_saves_the_search_and_a_wrong_one_costs_little():
    cost = CHANGES["one edit"][0]
    assert causes(cost, 0, suspect=7) == ([{7}], 3)
    assert max(causes(cost, seed, suspect=8)[1] for seed in range(30)) <= 16
