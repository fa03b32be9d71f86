"""Checks the head's outputs against the base's, and says how far they agree."""

from collections.abc import Iterator

from perfgate.config.rules import OutputsRule, fits
from perfgate.errors import suggest
from perfgate.judge.decision import Judged, not_compared, unmeasured
from perfgate.judge.evidence import Evidence
from perfgate.judge.measure_checks import incomparable
from perfgate.normalize.findings import OutputDifference, agreement, cosine_text
from perfgate.text import and_more
from perfgate.units import small

MAX_FAULTS = 6
ROUNDING = 1e-4  # Of an output's largest value, for `--faster`.


def judge_outputs(rule: OutputsRule, evidence: Evidence, is_approved: bool) -> Judged:
    if not (evidence.base and evidence.base.machine) and (outcome := incomparable(rule, evidence)):
        return outcome
    if not (evidence.base and evidence.base.live and evidence.outputs):
        needs = "That needs a base that runs, and a model or Python benchmark that gives its outputs"
        return not_compared(rule, f"there are no outputs to compare. {needs}")
    budget, names = rule.outputs, [each.name for each in evidence.outputs]
    for pattern in budget.names:
        if not any(_selects(pattern, name) for name in names):
            return unmeasured(rule, "error", f"there is no output '{pattern}'. {suggest(pattern, names)}")
    chosen = [each for each in evidence.outputs if any(_selects(pattern, each.name) for pattern in budget.names or "*")]
    faults = [fault for each in chosen for fault in _faults(rule, each)]
    random = [each.name for each in chosen if each.is_random]
    opaque = [each.name for each in chosen if each.max_abs_error is None]
    if faults:
        message = and_more(faults, MAX_FAULTS, "; ") + (", in the JSON" if len(faults) > MAX_FAULTS else "")
        outcome = unmeasured(rule, "fail", message)
        outcome = outcome.amended(verdict="accepted", reason="approved") if is_approved else outcome
    elif random or opaque:
        problem = "is random, and cannot be compared. Seed it" if random else "cannot be compared. Return arrays"
        return not_compared(rule, f"{and_more(random or opaque)} {problem}, or choose others with `names`")
    else:
        outcome = unmeasured(rule, "pass", agreement(chosen) or "", "within_budget")
    errors = [each.beyond_rtol for each in chosen if each.beyond_rtol is not None and budget.atol is not None]
    return outcome.amended(value=max(errors, default=None))


def _selects(pattern: str, name: str) -> bool:
    """Whether a pattern matches an output's name, or that of a container which holds it."""
    return any(fits(pattern + rest, name) for rest in ("", ".*", "[*"))


def _faults(rule: OutputsRule, found: OutputDifference) -> Iterator[str]:
    budget = rule.outputs
    if found.problem:
        yield f"{found.name}: {found.problem}"
        return
    limits = {key: value for key, value in (("atol", budget.atol), ("rtol", budget.rtol)) if value is not None}
    if limits and (found.beyond_rtol or 0) > rule.value:
        written = " and ".join(f"{key} {small(value)}" for key, value in limits.items())
        yield f"{found.name} differs by up to {small(found.max_abs_error or 0)}, beyond {written}"
    if rule.is_implied and (found.max_abs_error or 0) > ROUNDING * (found.largest or 0):
        yield f"{found.name} differs by up to {small(found.max_abs_error or 0)}. To allow that, set an `outputs` budget"
    if budget.min_cosine is not None and found.cosine is not None and found.cosine < budget.min_cosine:
        yield f"{found.name} has a cosine of {cosine_text(found.cosine)}, below {budget.min_cosine:.10g}"
