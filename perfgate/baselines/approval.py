"""Which approval applies to a change, and which commit drift is measured from."""

from contextlib import suppress

from perfgate.baselines.store import Approval, Baseline, parse_baseline
from perfgate.config.load import Case
from perfgate.errors import PerfgateError
from perfgate.git.base import DEEPER
from perfgate.git.repository import Repository


def new_approval(head: Baseline | None, base: Baseline | None) -> Approval | None:
    """An approval is spent once it is at the base."""
    if head is None or (base and base.approval == head.approval):
        return None
    return head.approval


def allowed_sizes(approval: Approval, case: Case) -> dict[str, float]:
    """A check that the approval does not size has none to spare, but is still marked as approved."""
    sizes = approval.sizes.get(case.name, {})
    return {rule.name: sizes.get(rule.name, approval.allow or 0.0) for rule in case.rules if rule.is_relative}


def find_anchor(repository: Repository, base: str, path: str, approval: Approval | None) -> str:
    """The first-parent commit that brought in the base's approval, or else the baseline file."""
    for depth in (*DEEPER, None):
        anchor, certain = _oldest_with(approval, repository, base, path)
        if certain or depth is None:
            break
        repository.fetch(base, depth=depth)
    return anchor


def _oldest_with(approval: Approval | None, repository: Repository, base: str, path: str) -> tuple[str, bool]:
    anchor = base
    for commit in repository.text("rev-list", "--first-parent", base, "--", path).split():
        state = None
        with suppress(PerfgateError):  # The file was absent or broken then.
            state = parse_baseline(repository.output("cat-file", "blob", f"{commit}:{path}"), path)
        if state is None or state.approval != approval:
            return anchor, True
        anchor = commit
    # The commit at which a shallow clone ends seems to add every file.
    return anchor, not repository.parents(anchor) or repository.commit(f"{anchor}^") is not None
