"""The only sampling loop: it asks for samples of each case until its checks are settled or its time is up."""

from collections.abc import Sequence

from perfgate.errors import PerfgateError
from perfgate.judge.trial import Trial
from perfgate.options import RunOptions
from perfgate.prepare.lineup import Lineup
from perfgate.run.sampler import Sampler, Subject
from perfgate.run.samplers import processes_of, sampler_for
from perfgate.system.scratch import Scratch
from perfgate.text import and_more

MOST_CASES_A_PAIR = 24  # Their profiles go into one trace.


def run_trial(lineup: Lineup, alpha: float, options: RunOptions, scratch: Scratch) -> Trial:
    (outcome,) = run_trials([lineup], alpha, options, scratch)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def run_trials(
    lineups: Sequence[Lineup], alpha: float, options: RunOptions, scratch: Scratch
) -> list[Trial | Exception]:
    """For each line-up, its finished trial or what went wrong. Those that can share their processes do."""
    trials = {Subject(lineup.live): _new_trial(lineup, alpha, options) for lineup in lineups}
    sharing: dict[str, list[Subject]] = {}
    for subject in (each for each in trials if each.sides):
        sharing.setdefault(processes_of(subject.sides), []).append(subject)
    errors: dict[Subject, Exception] = {}
    for subjects in sharing.values():
        for start in range(0, len(subjects), MOST_CASES_A_PAIR):
            unsettled = {subject: trials[subject] for subject in subjects[start : start + MOST_CASES_A_PAIR]}
            try:
                _sample(sampler_for(subjects[0].sides, options, scratch), unsettled, errors)
            except (PerfgateError, OSError, MemoryError) as error:
                errors |= dict.fromkeys(unsettled, error)
    return [errors.get(subject, trial) for subject, trial in trials.items()]


def run_own_trial(trial: Trial, subject: Subject, options: RunOptions, scratch: Scratch) -> None:
    """For a trial with a question of its own."""
    errors: dict[Subject, Exception] = {}
    _sample(sampler_for(subject.sides, options, scratch), {subject: trial}, errors)
    if errors:
        raise errors[subject]


def _new_trial(lineup: Lineup, alpha: float, options: RunOptions) -> Trial:
    limit_s = (options.time_limit_us or lineup.case.benchmark.time_limit) / 1e6
    trial = Trial(lineup.criteria(alpha), lineup.new_evidence(), limit_s, options.thorough)
    trial.warnings += lineup.warnings
    trial.changes += lineup.changes
    return trial


def _sample(sampler: Sampler, unsettled: dict[Subject, Trial], errors: dict[Subject, Exception]) -> None:
    """Moves every subject out of `unsettled`."""
    progress = sampler.options.progress
    progress.step(f"measuring {and_more(_names(unsettled))}")
    while unsettled:
        outcomes = sampler.sample({subject: trial.profiling for subject, trial in unsettled.items()})
        for subject, outcome in outcomes.items():
            trial = unsettled[subject]
            if isinstance(outcome, PerfgateError) and trial.has_its_verdict:
                trial.is_over = True
            elif isinstance(outcome, PerfgateError):
                errors[subject] = outcome
            else:
                trial.findings = subject.findings
                items = subject.head.case.items
                trial.add(
                    {r: each.completed(items, subject.sides[r].size_bytes) for r, each in outcome.items()},
                    subject.seconds,
                )
            if trial.is_over or subject in errors:
                del unsettled[subject]
        if taken := max((subject.taken for subject in unsettled), default=0):
            least_s, most_s = map(sum, zip(*(trial.seconds_left() for trial in unsettled.values()), strict=True))
            progress.sampled(_names(unsettled), taken, least_s, most_s)


def _names(trials: dict[Subject, Trial]) -> list[str]:
    return [trial.criteria.case.name for trial in trials.values()]
