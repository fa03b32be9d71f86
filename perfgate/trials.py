"""The sampling loop: asks for samples of each case until its trial is over."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress

from perfgate.errors import PerfgateError
from perfgate.judge.shared_limit import SharedLimit
from perfgate.judge.stopping import UntilSettled
from perfgate.judge.trial import StoppingRule, Trial
from perfgate.kinds import shared_kind
from perfgate.lineup.lineup import Lineup
from perfgate.options import RunOptions
from perfgate.run.sampler import Sampler, Subject
from perfgate.run.side import process_key
from perfgate.system.scratch import Scratch
from perfgate.text import and_more

MAX_CASES_A_PAIR = 24  # Their profiles go into one trace.
SECONDS_A_CASE = 3  # Of a suite with no `time_limit`, if that is more than the default.


def new_trial(
    lineup: Lineup, alpha: float, options: RunOptions, rule: StoppingRule | None = None, shares_its_limit: bool = False
) -> Trial:
    """Makes a trial that by default runs until the case's checks are settled."""
    criteria, limit_s = lineup.criteria(alpha), (options.time_limit_us or lineup.case.benchmark.time_limit) / 1e6
    rule = rule or UntilSettled(criteria, lineup.mode == "identical", options.thorough)
    return Trial(criteria, lineup.new_evidence(), math.inf if shares_its_limit else limit_s, rule)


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
    on_verdict: Callable[[Trial], object] | None = None,
) -> list[Trial | Exception]:
    """Gives each line-up's finished trial, or what went wrong. Those that can share their processes do.

    Several cases of a suite also share one time limit.
    """
    is_suite = len(lineups) > 1 and all(each.case.suite for each in lineups)
    trials = {each.new_subject(): new_trial(each, alpha, options, shares_its_limit=is_suite) for each in lineups}
    limit = SharedLimit(_limit_of_a_suite(lineups, options), trials.values()) if is_suite else None
    most = len(trials) if is_suite else MAX_CASES_A_PAIR
    sharing: dict[str, list[Subject]] = {}
    for subject in (subject for subject in trials if subject.sides):
        sharing.setdefault(process_key(subject.sides), []).append(subject)
    errors: dict[Subject, Exception] = {}
    for subjects in sharing.values():
        for start in range(0, len(subjects), most):
            group = {subject: trials[subject] for subject in subjects[start : start + most]}
            try:
                sampler = shared_kind(subjects[0].sides).sampler(options, scratch)
                errors |= sample_until_over(sampler, group, limit, on_verdict)
                for subject, trial in group.items():
                    if subject not in errors and trial.failed_at_start_up:
                        with suppress(PerfgateError):  # The verdict stands without its cause.
                            trial.add_start_up_costs(sampler.trace_start_up(subject))
            except (PerfgateError, OSError, MemoryError) as error:
                errors |= {subject: error for subject, trial in group.items() if not trial.is_over}
    return [errors.get(subject, trial) for subject, trial in trials.items()]


def _limit_of_a_suite(lineups: Sequence[Lineup], options: RunOptions) -> float:
    benchmark = lineups[0].case.plain.benchmark
    if options.time_limit_us or "time_limit" in benchmark.model_fields_set:
        return (options.time_limit_us or benchmark.time_limit) / 1e6
    return max(benchmark.time_limit / 1e6, SECONDS_A_CASE * sum(bool(each.live) for each in lineups))


def sample_until_over(
    sampler: Sampler,
    trials: dict[Subject, Trial],
    limit: SharedLimit | None = None,
    on_verdict: Callable[[Trial], object] | None = None,
) -> dict[Subject, PerfgateError]:
    """Samples trials that the caller built, until each ends. Gives the errors of those that failed."""
    progress, errors = sampler.options.progress, dict[Subject, PerfgateError]()
    progress.step(f"measuring {and_more([subject.name for subject in trials])}")
    while trials:
        wanted = {each: trial.profiling for each, trial in trials.items()}
        for subject, outcome in sampler.sample(wanted).items():
            if not isinstance(outcome, PerfgateError):
                items, sides = trials[subject].criteria.case.items, subject.sides
                samples = {role: sample.completed(items, sides[role].size_bytes) for role, sample in outcome.items()}
                trials[subject].add(samples, subject.seconds, subject.findings)
                if on_verdict and trials[subject].has_its_verdict:
                    on_verdict(trials[subject])
            elif trials[subject].has_its_verdict:
                trials[subject].stop()
            else:
                errors[subject] = outcome
        if limit:
            limit.ration([trial for subject, trial in trials.items() if not trial.is_over and subject not in errors])
        trials = {subject: trial for subject, trial in trials.items() if not trial.is_over and subject not in errors}
        if taken := max((subject.taken for subject in trials), default=0):
            min_s, max_s = map(sum, zip(*(trial.seconds_left() for trial in trials.values()), strict=True))
            progress.sampled([subject.name for subject in trials], taken, min_s, limit.seconds_left if limit else max_s)
    return errors
