"""Levels from panels, and the search for jumps, on seeded samples."""

import numpy as np

from perfgate.histories.assemble import creep_in
from perfgate.stats.jumps import chances_of_jumps
from perfgate.stats.levels import Levels

NAMES = [str(number) for number in range(25)]


def panels_of(levels, random, sd=0.01):
    """Each has the first version and six others, on a machine whose speed moves by a third."""
    groups = [[0, *part] for _ in range(3) for part in np.split(random.permutation(24) + 1, 4)]
    noise = [random.normal(0, 0.3) + sd * random.standard_t(6, 7) for _ in groups]
    return [
        {NAMES[n]: levels[n] + own for n, own in zip(group, each, strict=True)}
        for group, each in zip(groups, noise, strict=True)
    ]


def test_intervals_hold_the_truth_and_a_flat_series_has_no_trend():
    random, covered, creeping = np.random.default_rng(0), 0, 0
    for _ in range(300):
        fit = Levels(panels_of(np.zeros(25), random))
        level, reach = fit.between("0", "24")
        covered += abs(level) <= reach
        creeping += bool(creep_in([NAMES], fit.total, 0.01))
    assert 275 <= covered < 300 and creeping <= 6


def test_a_steady_trend_shows_creep_that_the_ends_alone_do_not():
    random, by_the_ends, found = np.random.default_rng(0), 0, 0
    for _ in range(100):
        fit = Levels(panels_of(np.linspace(0, 0.025, 25), random))
        level, reach = fit.total([("0", "24")], 0.0025 / 4)
        by_the_ends += level > reach
        found += bool(creep_in([NAMES], fit.total, 0.0025))
    assert by_the_ends < 60 and found > 75


def test_versions_that_no_panel_links_are_not_compared():
    fit = Levels([{"a": 0.0, "b": 0.1}, {"c": 5.0, "d": 5.2}])
    assert (round(fit.between("c", "d")[0], 9), fit.between("a", "d"), fit.between("a", "z")) == (0.2, None, None)


def test_a_step_and_a_one_commit_spike_stand_out():
    levels = np.where(np.arange(25) >= 8, 0.08, 0.0) + (np.arange(25) == 17) * 2.0
    panels = panels_of(levels, np.random.default_rng(1))
    assert np.flatnonzero(np.array(chances_of_jumps(NAMES, Levels(panels), 0.02)) > 0.5).tolist() == [7, 16, 17]
