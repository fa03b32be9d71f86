"""Decides what to measure next: it screens every version, looks closer where a step is likely, and tests it."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from more_itertools import take, unique_everseen

from perfgate.histories.assemble import CREEP_SHARE
from perfgate.histories.kept import Measurement, StepTest
from perfgate.histories.runner import VersionError, VersionRunner
from perfgate.histories.steps import UntilStepIsClear, latency_logs
from perfgate.histories.versions import EDITED, Chain, Versions
from perfgate.run.side import InputsError, OtherInputsError, OtherKindError, UnequalSidesError
from perfgate.stats.intervals import MISS_RATE
from perfgate.stats.jumps import chances_of_jumps
from perfgate.stats.levels import Levels

CANNOT_BE_COMPARED = (InputsError, OtherInputsError, OtherKindError, UnequalSidesError)
SCREENINGS = 2  # Processes of each version.
MAX_SCREENINGS = 12
WORTH_A_TEST, WORTH_ANOTHER_LOOK, WORTH_A_LOOK = 0.6, 0.25, 0.03  # Chances of a step.
SOUGHT_STEP = 1.2  # Times the smallest. One of just that size measures less half of the time anyway.
MAX_CRASH_RETRIES, MAX_GAP_RETRIES = 2, 20  # A gap is tried again whenever an earlier one turns up.


class Survey:
    """Measures one case's versions until every likely step among them has been tested."""

    def __init__(self, versions: Versions, runner: VersionRunner, alpha: float, min_step: float) -> None:
        self.versions, self.alpha, self.min_step = versions, alpha, min_step
        self._runner = runner
        self._options = versions.checkouts.project.options
        self._rng = random.Random(self._options.seed or 0)  # So a suite's cases ask for the same panels.
        self._tests_made, self._tested = 0, set[str]()
        self._failures = Counter[str]()

    def in_use(self) -> list[str]:
        """Lists the commits that later versions will be run against."""
        return [version.commit for chain in self.versions.chains()[-1:] for version in (chain[0], chain[-1])]

    def settle(self) -> None:
        """Measures until nothing that it has met so far is left open."""
        while True:
            try:
                if not any(map(self._advance, self.versions.chains())):
                    break
            except VersionError as fault:
                self._look_into(fault)
        self.versions.save()

    def _advance(self, chain: Chain) -> bool:
        """Takes the most useful next measurement of a chain. Gives false if it needs none."""
        panels, names = self.versions.panels(), [version.identity for version in chain]
        fit, seen = Levels(panels), Counter(name for panel in panels for name in panel)
        if len(chain) == 1:
            if not seen[names[0]]:  # It has nothing to be compared with, but may be broken.
                self._panel(chain)
            return False
        distinct = list({version.identity: version for version in chain[1:] if version.identity != names[0]}.values())
        fresh = [v for v in distinct if seen[v.identity] < SCREENINGS or not fit.between(names[0], v.identity)]
        if fresh:
            before = chain[chain.index(fresh[0]) - 1]
            self._screen(chain[0], [*fresh, *([before] if self._is_open(before) else [])])
            return True
        tests = {n: test for n, pair in enumerate(pairwise(chain)) if (test := self.test_of(*pair))}
        for n, test in tests.items():
            if test.is_large(self.min_step) and not test.is_sure and chain[n + 1].commit not in self._tested:
                self._test(chain[n], chain[n + 1])  # An earlier job found it too noisy, and this one may be quieter.
                return True
        chances = chances_of_jumps(names, fit, math.log1p(SOUGHT_STEP * self.min_step))
        is_new = [version.identity not in self.versions.ran_before for version in chain]
        # An earlier job has already looked at its own versions, and the fit moves a little with each new one.
        least = [WORTH_A_LOOK if any(pair) else WORTH_ANOTHER_LOOK for pair in pairwise(is_new)]
        links = [n for n, each in enumerate(least) if n not in tests and chances[n] > each]
        links.sort(key=lambda n: -chances[n])
        ends = (version for n in links for version in chain[n : n + 2])
        wanted = [v for v in ends if v.identity != names[0] and seen[v.identity] < MAX_SCREENINGS and self._is_open(v)]
        if links and chances[links[0]] > (WORTH_A_TEST if wanted else WORTH_A_TEST / 3):
            self._test(*chain[links[0] : links[0] + 2])
        elif wanted:
            self._options.progress.step(f"{self.versions.case.name}: looking closer at {wanted[0].commit[:7]}")
            self._panel([chain[0], *wanted])
        else:
            return False
        return True

    def test_of(self, before: Measurement, version: Measurement) -> StepTest | None:
        """Gives the test of two versions, unless it sought only larger steps and so may have stopped too soon."""
        test = version.tests.get(before.identity)
        return test if test and (test.min_step <= self.min_step or test.is_step(self.min_step)) else None

    def _screen(self, first: Measurement, versions: list[Measurement]) -> None:
        """Groups versions at random, so that one slow panel is not taken for a step."""
        count = math.ceil(len(versions) / (self._runner.panel_size(first.commit) - 1))
        shuffled = self._rng.sample(versions, len(versions))
        for number in range(count):
            self._options.progress.step(
                f"{self.versions.case.name}: screening {len(versions)} versions, group {number + 1} of {count}"
            )
            self._panel([first, *shuffled[number::count]], is_for_all=True)

    def _panel(self, wanted: Sequence[Measurement], is_for_all: bool = False) -> None:
        """Runs versions side by side. The start of the chain is in every panel, which ties all versions to it."""
        distinct = unique_everseen(wanted, lambda version: version.identity)
        members = take(self._runner.panel_size(wanted[0].commit), distinct)
        values = self._runner.panel([version.commit for version in members], is_for_all)
        panel = {version.identity: value for version, value in zip(members, values, strict=True)}
        self.versions.add_panels(max(members, key=self.versions.listed.index), [panel])

    def _test(self, before: Measurement, version: Measurement) -> None:
        """Tests for a step on fresh pairs. However many tests there are, their shares of the error rate sum to one."""
        self._options.progress.step(f"{self.versions.case.name}: testing {version.commit[:7]} for a step")
        share = 8 / ((self._tests_made + 8) * (self._tests_made + 9))
        rule = UntilStepIsClear(self.alpha * (1 - CREEP_SHARE) * share, self.min_step)
        trial = self._runner.trial(before.commit, version.commit, rule)
        self._tests_made += 1
        self._tested.add(version.commit)
        test = rule.outcome(trial)
        is_edited = self.versions.checkouts.edited_files(self.versions.case, before.commit, version.commit)
        # The panels have each commit's own suite, so they also hold what an edit to that does.
        self.versions.add_test(before, version, test, [] if is_edited else latency_logs(trial))
        if is_edited and not test.is_large(self.min_step) and self._have_jumped(before, version):
            self.versions.mark_gap(version, EDITED)

    def _have_jumped(self, before: Measurement, version: Measurement) -> bool:
        """Whether the panels surely show a step between two versions."""
        jump = Levels(self.versions.panels()).total([(before.identity, version.identity)], MISS_RATE / 2)
        return bool(jump and abs(jump[0]) - jump[1] > self.min_step)

    def _is_open(self, version: Measurement) -> bool:
        return version.commit not in self.versions.checkouts.removed

    def _look_into(self, fault: VersionError) -> None:
        """Marks a version as broken if it fails alone or again and again, or as a gap if it takes other inputs."""
        version = next(each for each in self.versions.listed if each.commit == fault.commit)
        try:
            self._runner.panel([version.commit])
        except VersionError as own:
            self.versions.mark_broken(version, own.error)
            return
        self._failures[version.commit] += 1
        is_first = any(version is chain[0] for chain in self.versions.chains())
        is_unlike = isinstance(fault.error, CANNOT_BE_COMPARED) and not is_first
        if self._failures[version.commit] > (MAX_GAP_RETRIES if is_unlike else MAX_CRASH_RETRIES):
            self.versions.mark_broken(version, fault.error)
        elif is_unlike:
            self.versions.mark_gap(version, fault.reason)
