"""Builds a series by running versions: it screens each, looks closer where a step is likely, and tests it."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, takewhile
from pathlib import Path

from more_itertools import take, unique_everseen
from msgspec.structs import replace

from perfgate.histories.assemble import CREEP_SHARE, Assembler, Link, Span
from perfgate.histories.runner import VersionError, VersionRunner
from perfgate.histories.steps import StepTest, UntilStepIsClear, latency_logs
from perfgate.histories.versions import EDITED, Chain, Measurement, Versions
from perfgate.history_result import Remark, Series
from perfgate.kinds import kind_of
from perfgate.lineup.checkouts import Checkouts
from perfgate.run.side import InputsError, OtherInputsError, OtherKindError, UnequalSidesError, reason_of
from perfgate.stats.jumps import chances_of_jumps
from perfgate.stats.levels import Levels

CANNOT_BE_COMPARED = (InputsError, OtherInputsError, OtherKindError, UnequalSidesError)
SCREENINGS = 2  # Processes of each version.
MAX_SCREENINGS = 12
WORTH_A_TEST, WORTH_ANOTHER_LOOK, WORTH_A_LOOK = 0.6, 0.25, 0.03  # Chances of a step.
SOUGHT_STEP = 1.2  # Times the smallest. One of just that size measures less half of the time anyway.
MAX_CRASH_RETRIES, MAX_GAP_RETRIES = 2, 20  # A gap is tried again whenever an earlier one turns up.
# How much is on disk at a time. The more versions are at hand, the fewer samples each needs.
MAX_MODELS, MAX_MODEL_BYTES, MAX_CHECKOUTS = 64, 4 << 30, 16


def from_runs(assemblers: Sequence[Assembler], checkouts: Checkouts, keep: Path | None) -> list[Series]:
    """Surveys all cases together, a stretch of the line at a time."""
    runners: list[VersionRunner] = []
    surveys: list[Survey] = []
    for assembler in reversed(assemblers):
        runners.insert(0, VersionRunner(checkouts, assembler.case, runners))
        surveys.insert(0, Survey(assembler, Versions(checkouts, assembler.case, keep), runners[0]))
    are_files = all(kind_of(each.case.benchmark).inputs(each.case.benchmark).committed_artifact for each in runners)
    most = MAX_MODELS if are_files else MAX_CHECKOUTS
    line = assemblers[0].line
    kept_open = 0
    for commit in line:
        for survey in surveys:
            survey.versions.meet(commit)
        if commit is line[-1] or len(checkouts) - kept_open >= most or checkouts.model_bytes > MAX_MODEL_BYTES:
            checkouts.project.options.progress.step(f"measuring up to commit {line.index(commit) + 1} of {len(line)}")
            for survey in surveys:
                survey.settle()
            checkouts.remove_all_but({each for survey in surveys for each in survey.in_use()})
            kept_open = len(checkouts)
    return [survey.series() for survey in surveys]


class Survey:
    """Measures one case's versions until every likely step among them has been tested."""

    def __init__(self, assembler: Assembler, versions: Versions, runner: VersionRunner) -> None:
        self._assembler, self.versions, self._runner = assembler, versions, runner
        self.min_step = assembler.min_step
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

    def series(self) -> Series:
        versions, name = self.versions, self.versions.case.name
        broken = [Remark(each.commit, each.fault) for each in versions.listed if each.fault and not each.is_absent]
        if outage := versions.outage():
            return Series(name=name, error=f"nothing runs in this job, not even what ran before: {outage}")
        if not (chains := versions.chains()):
            last = broken[-1].text if broken else versions.listed[-1].fault
            return Series(name=name, broken=broken, error=f"no version in this range runs. The last: {last}")
        fit = Levels(versions.panels())
        identity = {version.commit: version.identity for version in versions.listed}

        def total(spans: Sequence[Span], tail: float) -> tuple[float, float] | None:
            return fit.total([(identity[older], identity[newer]) for older, newer in spans], tail)

        for chain in chains:
            links = [self._link(before, version) for before, version in pairwise(chain)]
            self._assembler.add_chain([version.commit for version in chain], links, total, len(chains))
        gaps = [Remark(first.commit, first.gap) for first, *_ in chains[1:] if first.gap]
        return replace(self._assembler.series(), gaps=gaps, broken=broken, notes=list(versions.notes()))

    def _link(self, before: Measurement, version: Measurement) -> Link:
        earlier = self.versions.listed[: self.versions.listed.index(version)]
        # A step may lie in any of the broken commits right before the version.
        hidden = takewhile(lambda each: each.fault, reversed(earlier))
        candidates = [each.commit for each in (version, *hidden)][::-1]
        return Link(before.commit, version.commit, self._test_of(before, version), candidates)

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
        tests = {n: test for n, pair in enumerate(pairwise(chain)) if (test := self._test_of(*pair))}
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

    def _test_of(self, before: Measurement, version: Measurement) -> StepTest | None:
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
        rule = UntilStepIsClear(self._assembler.alpha * (1 - CREEP_SHARE) * share, self.min_step)
        trial = self._runner.trial(before.commit, version.commit, rule)
        self._tests_made += 1
        self._tested.add(version.commit)
        test = version.tests[before.identity] = rule.outcome(trial)
        is_edited = self.versions.checkouts.edited_files(self.versions.case, before.commit, version.commit)
        # The panels have each commit's own suite, so they also hold what an edit to that does.
        logs = [] if is_edited else latency_logs(trial)
        self.versions.add_panels(version, [{before.identity: 0.0, version.identity: round(log, 5)} for log in logs])
        if is_edited and not test.is_large(self.min_step):
            jump = Levels(self.versions.panels()).between(before.identity, version.identity)
            if jump and abs(jump[0]) - jump[1] > self.min_step:
                self.versions.mark_gap(version, EDITED)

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
            self.versions.mark_gap(version, reason_of(fault.error))
