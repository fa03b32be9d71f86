"""The sampling loop: asks for samples of each case until its trial is over."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from more_itertools import chunked, map_reduce

from perfgate.config.schema import Benchmark
from perfgate.errors import FAILURES, PerfgateError
from perfgate.judge.stopping import PAIRS_FOR_A_CLEAR_SLOWDOWN, UntilGainIsShown, UntilSettled
from perfgate.judge.trial import StoppingRule, Trial
from perfgate.kinds import shared_kind
from perfgate.lineup.lineup import Lineup
from perfgate.options import RunOptions
from perfgate.run.lanes import sample_in_lanes
from perfgate.run.sampler import Sampler, Subject
from perfgate.run.side import process_key
from perfgate.stats.intervals import is_look
from perfgate.system.scratch import Scratch
from perfgate.text import and_more

MAX_CASES_A_PAIR = 24  # Their profiles go into one trace.
SECONDS_A_CASE = 3  # Of a suite with no `time_limit`, if that is more than the default.
PAIRS_OF_A_COMMAND = 36
LONGEST_DEFAULT_S = 600


def new_trial(lineup: Lineup, alpha: float, options: RunOptions, rule: StoppingRule | None = None) -> Trial:
    """Makes a trial that by default runs until the case's checks are settled."""
    criteria = lineup.criteria(alpha)
    limit_s = _time_limit_s(lineup.case.benchmark, [lineup], options)
    usual = UntilGainIsShown if lineup.case.needs_a_gain else UntilSettled
    rule = rule or usual(criteria, lineup.mode == "identical", options.thorough)
    return Trial(criteria, lineup.new_evidence(), limit_s, rule)


def run_trial(lineup: Lineup, alpha: float, options: RunOptions, scratch: Scratch) -> Trial:
    (outcome,) = run_trials([lineup], alpha, options, scratch)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def run_trials(
    lineups: Sequence[Lineup],
    alpha: float,
    options: RunOptions,
    scratch: Scratch,
    on_verdict: Callable[[Trial], object] = lambda _: None,
) -> list[Trial | Exception]:
    """Gives each line-up's finished trial, or what went wrong. Those that can share their processes do.

    Several cases of a suite also share one time limit.
    """
    is_suite = len(lineups) > 1 and all(each.case.suite for each in lineups)
    trials = {each.new_subject(): new_trial(each, alpha, options) for each in lineups}
    limit_s = _time_limit_s(lineups[0].case.plain.benchmark, lineups, options) if is_suite else None
    most = len(trials) if is_suite else MAX_CASES_A_PAIR
    live = [subject for subject in trials if subject.sides]
    errors: dict[Subject, Exception] = {}
    for sharing in map_reduce(live, lambda subject: process_key(subject.sides)).values():
        for subjects in chunked(sharing, most):
            group = {subject: trials[subject] for subject in subjects}
            try:
                sampler = shared_kind(subjects[0].sides).sampler(options, scratch)
                left_s = limit_s and limit_s - sum(trial.seconds for trial in trials.values())
                errors |= sample_until_over(sampler, group, left_s, on_verdict)
                for subject, trial in group.items():
                    if subject not in errors and trial.failed_at_start_up:
                        with suppress(PerfgateError):  # The verdict stands without its cause.
                            trial.start_up_costs = sampler.trace_start_up(subject)
            except FAILURES as error:
                errors |= {subject: error for subject, trial in group.items() if not trial.is_over}
    return [errors.get(subject, trial) for subject, trial in trials.items()]


def _time_limit_s(benchmark: Benchmark, lineups: Sequence[Lineup], options: RunOptions) -> float:
    if options.time_limit_us or "time_limit" in benchmark.model_fields_set:
        return (options.time_limit_us or benchmark.time_limit) / 1e6
    pair_s = lineups[0].facts.probe_s if benchmark.row.times_itself else 0
    for_a_command = min(PAIRS_OF_A_COMMAND * pair_s, LONGEST_DEFAULT_S)
    return max(benchmark.time_limit / 1e6, SECONDS_A_CASE * sum(bool(each.live) for each in lineups), for_a_command)


def sample_until_over(
    sampler: Sampler,
    trials: Mapping[Subject, Trial],
    shared_limit_s: float | None = None,
    on_verdict: Callable[[Trial], object] = lambda _: None,
) -> dict[Subject, PerfgateError]:
    """Samples trials that the caller built, until each ends. Gives the errors of those that failed."""
    progress = sampler.options.progress
    progress.step(f"measuring {and_more([subject.name for subject in trials])}")
    errors: dict[Subject, PerfgateError] = {}
    going = dict(trials)
    has_failed = False
    while going:
        for subject, trial in going.items():
            subject.effort = trial.effort
        lanes = sample_in_lanes(sampler, {subject: trial.profiling for subject, trial in going.items()})
        if shared_limit_s is not None:
            _share_out(shared_limit_s - sum(subject.seconds for subject in trials), going)
        for subject, outcome in (item for outcomes in lanes for item in outcomes.items()):
            trial = trials[subject]
            if trial.is_over or subject in errors:
                continue
            if not isinstance(outcome, PerfgateError):
                items = trial.criteria.case.items
                samples = {role: own.completed(items, subject.sides[role].size_bytes) for role, own in outcome.items()}
                trial.add(samples, subject.seconds, subject.findings)
                if trial.has_its_verdict:
                    on_verdict(trial)
                    has_failed |= trial.verdict == "fail"
                # After a failure the status is known, and a case that is still undecided lies close to its budget.
                trial.is_over |= has_failed and trial.taken >= PAIRS_FOR_A_CLEAR_SLOWDOWN and is_look(trial.taken)
            elif trial.has_its_verdict:
                trial.stop()
            else:
                errors[subject] = outcome
        going = {subject: trial for subject, trial in going.items() if not trial.is_over and subject not in errors}
        if going:
            names = and_more([subject.name for subject in going])
            progress.went_on(f"{names}: pair {max(subject.taken for subject in going)} done")
    return errors


def _share_out(seconds_left: float, trials: Mapping[Subject, Trial]) -> None:
    """Sets the limits of trials that share one, so that each has time for as many more samples as the others."""
    costs = {subject: subject.seconds / max(subject.taken, 1) for subject in trials}
    samples_left = seconds_left / (sum(costs.values()) or 1)
    for subject, trial in trials.items():
        if samples_left >= 0 or not trial.taken:
            trial.limit_s = subject.seconds + max(samples_left, 0) * costs[subject]
