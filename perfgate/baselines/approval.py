"""Works out which checks an approval covers, and by how much."""

from perfgate.baselines.store import Approval
from perfgate.config.case import Case
from perfgate.config.rules import MeasureRule
from perfgate.measures import LATENCY, THROUGHPUT


def allowed_sizes(approval: Approval, case: Case) -> dict[str, float]:
    """Returns the approved size of each relative check. One with no stated size gets zero, but counts as approved."""
    sizes = {name: size or 0.0 for name, size in _stated_sizes(approval, case).items()}
    # `--allow` gives every check the same rise in time. Runs that take twice as long are a drop of half in throughput.
    if (size := sizes.get(THROUGHPUT.name)) and (size >= 1 or size in (approval.allow, sizes.get(LATENCY.name))):
        sizes[THROUGHPUT.name] = size / (1 + size)
    return sizes


def waived_checks(approval: Approval | None, case: Case) -> frozenset[str]:
    """Returns the checks that may pass without a comparison: those approved with `--allow 0%`."""
    sizes = _stated_sizes(approval, case) if approval else {}
    return frozenset(name for name, size in sizes.items() if size == 0)


def covers(approval: Approval, case: Case) -> bool:
    return approval.allow is not None or not approval.sizes.keys().isdisjoint((case.name, case.plain.name))


def _stated_sizes(approval: Approval, case: Case) -> dict[str, float | None]:
    sizes = approval.sizes.get(case.name, approval.sizes.get(case.plain.name, {}))
    found = {}
    for rule in (rule for rule in case.rules if rule.is_relative):
        # A backstop falls back on the size of latency, and the check of one request on that of the list.
        whole = rule.measure.name if isinstance(rule, MeasureRule) and rule.measure.request else rule.name
        names = rule.name, whole, *([LATENCY.name] if rule.is_backstop else [])
        found[rule.name] = next((sizes[name] for name in names if name in sizes), approval.allow)
    return found
