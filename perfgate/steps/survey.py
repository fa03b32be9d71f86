"""Decides what to measure next: it screens every version, looks closer where a step is likely, and tests it."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from uuid import uuid4

from perfgate.run.side import InputsError, OtherInputsError, OtherKindError
from perfgate.stats.jumps import chances_of_jumps
from perfgate.stats.levels import Levels
from perfgate.steps.bench import Bench, VersionError
from perfgate.steps.creep import CREEP_SHARE, CreepTest, creep_in
from perfgate.steps.kept import Measurement, StepTest
from perfgate.steps.versions import Stretch, Versions

SCREENINGS = 2  # Processes of each version.
MOST_SCREENINGS = 12
WORTH_A_TEST, WORTH_ANOTHER_LOOK, WORTH_A_LOOK = 0.6, 0.25, 0.03  # Chances of a step.
SOUGHT_STEP = 1.2  # Times the smallest. One of just that size measures less half of the time anyway.
CREEP_LOOKS = (3, 5, 8)  # How many more panels each look after the first takes.
NEW_SHARE_FOR_CREEP = 0.25  # With fewer new versions, creep gets no panels of its own. Each job adds evidence anyway.
MOST_MISHAPS, MOST_MISFITS = 2, 20  # A gap is tried again whenever an earlier one turns up.


class Survey:
    def __init__(self, versions: Versions, alpha: float, min_step: float) -> None:
        self.versions, self.alpha, self.min_step = versions, alpha, min_step
        self.bench, self._options = Bench(versions.checkouts, versions.case), versions.checkouts.project.options
        self._rng = random.Random(self._options.seed)
        self._tests_made = 0
        self._mishaps = Counter[str]()
        self._creep_looks = Counter[str]()

    def in_use(self) -> list[str]:
        """The commits that later versions will be run against."""
        return [version.commit for stretch in self.versions.stretches()[-1:] for version in (stretch[0], stretch[-1])]

    def settle(self, is_last: bool) -> None:
        """Measures until nothing that it has met so far is in doubt."""
        while True:
            try:
                stretches = self.versions.stretches()
                if not any(self._advance(each, is_last or each is not stretches[-1]) for each in stretches):
                    break
            except VersionError as fault:
                self._look_into(fault)
        self.versions.save()

    def _advance(self, stretch: Stretch, is_whole: bool) -> bool:
        panels, chain = self.versions.panels(), [version.identity for version in stretch]
        fit, seen = Levels(panels), Counter(name for panel in panels for name in panel)
        if len(stretch) == 1:
            if not seen[chain[0]]:  # It has nothing to be compared with, but may be broken.
                self._panel(stretch)
            return False
        distinct = list({version.identity: version for version in stretch[1:] if version.identity != chain[0]}.values())
        fresh = [v for v in distinct if seen[v.identity] < SCREENINGS or not fit.between(chain[0], v.identity)]
        if fresh:
            before = stretch[stretch.index(fresh[0]) - 1]
            self._screen(stretch[0], [*fresh, *([before] if self._is_open(before) else [])])
            return True
        tests = {n: test for n, pair in enumerate(pairwise(stretch)) if (test := self.test_of(*pair))}
        known = {n: (test.estimate, max(test.error, 1e-3)) for n, test in tests.items()}
        chances = chances_of_jumps(chain, panels, fit, math.log1p(SOUGHT_STEP * self.min_step), known)
        is_new = [version.identity not in self.versions.ran_before for version in stretch]
        # An earlier job has already looked at its own versions, and the fit moves a little with each new one.
        least = [WORTH_A_LOOK if any(pair) else WORTH_ANOTHER_LOOK for pair in pairwise(is_new)]
        links = sorted(
            (n for n, each in enumerate(least) if n not in tests and chances[n] > each), key=lambda n: -chances[n]
        )
        ends = (version for n in links for version in stretch[n : n + 2])
        wanted = [v for v in ends if v.identity != chain[0] and seen[v.identity] < MOST_SCREENINGS and self._is_open(v)]
        if links and chances[links[0]] > (WORTH_A_TEST if wanted else WORTH_A_TEST / 3):
            self._test(*stretch[links[0] : links[0] + 2])
        elif wanted:
            self._options.progress.step(f"{self.versions.case.name}: looking closer at {wanted[0].commit[:7]}")
            self._panel([stretch[0], *wanted])
        else:
            return is_whole and sum(is_new) >= NEW_SHARE_FOR_CREEP * len(stretch) and self._look_for_creep(stretch, fit)
        return True

    def test_of(self, before: Measurement, version: Measurement) -> StepTest | None:
        """One that was made for larger steps than are now wanted may have stopped too soon."""
        test = version.tests.get(before.identity)
        return test if test and (test.min_step <= self.min_step or test.is_step(self.min_step)) else None

    def creep_of(self, stretch: Stretch, fit: Levels) -> CreepTest | None:
        runs = [[version.identity for version in run] for run in self._between_steps(stretch)]
        return creep_in(runs, fit, self.alpha * CREEP_SHARE / (len(CREEP_LOOKS) + 1) / len(self.versions.stretches()))

    def _between_steps(self, stretch: Stretch) -> list[Stretch]:
        runs = [stretch[:1]]
        for before, version in pairwise(stretch):
            test = self.test_of(before, version)
            if test and (test.is_step(self.min_step) or test.is_undecided(self.min_step)):
                runs.append([])
            runs[-1].append(version)
        return runs

    def _look_for_creep(self, stretch: Stretch, fit: Levels) -> bool:
        creep, looks = self.creep_of(stretch, fit), self._creep_looks
        if creep is None or looks[stretch[0].commit] == len(CREEP_LOOKS):
            return False
        if creep.is_creep(self.min_step) or abs(creep.estimate) + creep.reach < 1.5 * self.min_step:
            return False
        self._options.progress.step(f"{self.versions.case.name}: looking for slow creep")
        for _ in range(CREEP_LOOKS[looks[stretch[0].commit]]):
            ends = [each for run in self._between_steps(stretch) for each in (run[0], run[-1]) if self._is_open(each)]
            self._panel([stretch[0], stretch[-1], *self._rng.sample(ends, len(ends))])
        looks[stretch[0].commit] += 1
        return True

    def _screen(self, first: Measurement, versions: list[Measurement]) -> None:
        """In random company, so that what a panel shares does not look like a step."""
        count = math.ceil(len(versions) / (self.bench.panel_size(first.commit) - 1))
        shuffled = self._rng.sample(versions, len(versions))
        for number in range(count):
            self._options.progress.step(
                f"{self.versions.case.name}: screening {len(versions)} versions, group {number + 1} of {count}"
            )
            self._panel([first, *shuffled[number::count]])

    def _panel(self, wanted: Sequence[Measurement]) -> None:
        """The start of the stretch is in every panel, which ties all versions to it."""
        by_identity: dict[str, Measurement] = {}
        for version in wanted:
            by_identity.setdefault(version.identity, version)
        members = list(by_identity.items())[: self.bench.panel_size(wanted[0].commit)]
        values = self.bench.panel([version.commit for _, version in members])
        newest = max((version for _, version in members), key=self.versions.listed.index)
        newest.panels[uuid4().hex[:12]] = {name: value for (name, _), value in zip(members, values, strict=True)}
        self.versions.save(newest)

    def _test(self, before: Measurement, version: Measurement) -> None:
        """The tests' shares of the error rate add up to one, however many there are."""
        self._options.progress.step(f"{self.versions.case.name}: testing {version.commit[:7]} for a step")
        share = 8 / ((self._tests_made + 8) * (self._tests_made + 9))
        trial = self.bench.trial(before.commit, version.commit, self.alpha * (1 - CREEP_SHARE) * share, self.min_step)
        self._tests_made += 1
        version.tests[before.identity] = trial.test()
        for log in trial.logs:
            version.panels[uuid4().hex[:12]] = {before.identity: 0.0, version.identity: round(log, 5)}
        self.versions.save(version)

    def _is_open(self, version: Measurement) -> bool:
        return version.commit not in self.versions.checkouts.removed

    def _look_into(self, fault: VersionError) -> None:
        """A version that fails alone too, or again and again, is broken. One that takes other inputs starts a gap."""
        version = next(each for each in self.versions.listed if each.commit == fault.commit)
        try:
            self.bench.panel([version.commit])
        except VersionError as own:
            self.versions.mark_broken(version, own.reason)
            return
        self._mishaps[version.commit] += 1
        is_first = any(version is stretch[0] for stretch in self.versions.stretches())
        is_unlike = isinstance(fault.error, OtherInputsError | InputsError | OtherKindError) and not is_first
        if self._mishaps[version.commit] > (MOST_MISFITS if is_unlike else MOST_MISHAPS):
            self.versions.mark_broken(version, fault.reason)
        elif is_unlike:
            self.versions.mark_gap(version, fault.reason)
