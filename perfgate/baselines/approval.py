"""What an approval lets through."""

from perfgate.baselines.store import Approval
from perfgate.config.case import Case


def allowed_sizes(approval: Approval, case: Case) -> dict[str, float]:
    """A check that the approval does not size has none to spare, but is still marked as approved."""
    return {name: size or 0.0 for name, size in _stated_sizes(approval, case).items()}


def waived_checks(approval: Approval | None, case: Case) -> frozenset[str]:
    """Only `--allow 0%` states a size of zero, and it lets a check go without a comparison."""
    sizes = _stated_sizes(approval, case) if approval else {}
    return frozenset(name for name, size in sizes.items() if size == 0)


def covers(approval: Approval, case: Case) -> bool:
    return approval.allow is not None or not approval.sizes.keys().isdisjoint((case.name, case.plain.name))


def _stated_sizes(approval: Approval, case: Case) -> dict[str, float | None]:
    sizes = approval.sizes.get(case.name, approval.sizes.get(case.plain.name, {}))
    return {rule.name: sizes.get(rule.name, approval.allow) for rule in case.rules if rule.is_relative}
