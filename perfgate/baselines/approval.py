"""Works out which checks an approval covers, and by how much."""

from perfgate.baselines.store import Approval
from perfgate.config.case import Case


def allowed_sizes(approval: Approval, case: Case) -> dict[str, float]:
    """Returns the approved size of each relative check. One with no stated size gets zero, but counts as approved."""
    return {name: size or 0.0 for name, size in _stated_sizes(approval, case).items()}


def waived_checks(approval: Approval | None, case: Case) -> frozenset[str]:
    """Returns the checks that may pass without a comparison: those approved with `--allow 0%`."""
    sizes = _stated_sizes(approval, case) if approval else {}
    return frozenset(name for name, size in sizes.items() if size == 0)


def covers(approval: Approval, case: Case) -> bool:
    return approval.allow is not None or not approval.sizes.keys().isdisjoint((case.name, case.plain.name))


def _stated_sizes(approval: Approval, case: Case) -> dict[str, float | None]:
    sizes = approval.sizes.get(case.name, approval.sizes.get(case.plain.name, {}))
    return {rule.name: sizes.get(rule.name, approval.allow) for rule in case.rules if rule.is_relative}
