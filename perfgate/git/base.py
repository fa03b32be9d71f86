"""Finds the commit that a change started from, wherever CI has left the repository."""

import re
from collections.abc import Callable
from contextlib import suppress

from perfgate.errors import PerfgateError, suggest
from perfgate.git.ci import CiJob, branch_name, is_in_ci
from perfgate.git.repository import Repository

DEEPER = ("--deepen=32", "--deepen=256", "--deepen=2048", "--unshallow")


def default_ref(repository: Repository) -> str:
    job = CiJob.from_environment()
    remote_head = repository.maybe("symbolic-ref", "--quiet", "refs/remotes/origin/HEAD")
    named = job.merge_target or job.default_branch or branch_name(remote_head or "")
    return named or next((name for name in ("main", "master") if _tips(repository, name)), "main")


def find_base(repository: Repository, ref: str, edits_matter: Callable[[], bool] = lambda: True) -> str | None:
    """Finds the commit to compare with, or None. `edits_matter` says whether uncommitted changes count."""
    tips, head = _tips(repository, ref), repository.head
    if head is None:
        return None
    job, branch = CiJob.from_environment(), branch_name(ref)
    if job.merge_target == branch and job.target_commit:
        return _base_of_a_pull_request(repository, head, job)
    if job.commit in (head, ""):
        parents = repository.parents(head) if job.commit else []
        if job.merge_target == branch and job.stated_base:
            return repository.ensure(job.stated_base)
        if job.merge_target == branch and job.commit and len(parents) == 2 and head != job.proposed_commit:
            return repository.ensure(parents[0])
        if job.pushed_branch == branch and job.commit:
            if re.fullmatch(r"(?!0+$)[0-9a-f]{40,64}", job.before_push) and job.before_push != head:
                return repository.ensure(job.before_push)
            return repository.ensure(parents[0]) if parents else None
    if not tips and repository.is_shallow() and (target := _merge_target(repository, head, branch)):
        return repository.ensure(target)
    if tips and is_in_ci() and _is_branch(repository, ref) and repository.remote:
        with suppress(PerfgateError):  # A runner that reuses its clone fetches only what it builds.
            tips.append(_fetch_tip(repository, ref))
    base = _merge_base(repository, head, tips or [_fetch_tip(repository, ref)], ref)
    return _before_the_tip(repository, head, ref, edits_matter) if base == head else base


def _base_of_a_pull_request(repository: Repository, head: str, job: CiJob) -> str:
    """Goes by the event alone, since the remote may be a fork whose branch of that name is the change itself."""
    proposed = job.proposed_commit
    parents = repository.parents(head)
    if parents[1:] == [proposed]:
        return repository.ensure(parents[0])
    has_the_change = False
    with suppress(PerfgateError):
        has_the_change = _merge_base(repository, head, [repository.ensure(proposed)], proposed) == proposed
    if not has_the_change:
        raise PerfgateError(
            f"the checkout lacks the pull request's last commit, {proposed[:7]}, so its change would not be measured. "
            "Run on `pull_request` with the default checkout, or give a commit to --baseline"
        )
    return _merge_base(repository, head, [repository.ensure(job.target_commit)], job.merge_target)


def _before_the_tip(repository: Repository, head: str, ref: str, edits_matter: Callable[[], bool]) -> str:
    """Finds the base when the head is on the baseline branch: the last pushed commit, or in CI the parent."""
    if repository.text("branch", "--show-current") not in ("", branch_name(ref)) or not _is_branch(repository, ref):
        return head
    pushed = repository.commit(f"refs/remotes/{repository.remote}/{branch_name(ref)}")
    if pushed and (fork := repository.maybe("merge-base", head, pushed)) and fork != head:
        return fork
    parents = repository.parents(head) if is_in_ci() else []
    is_the_change = parents and (repository.is_clean() or not edits_matter())
    return repository.ensure(parents[0]) if is_the_change else head


def _is_branch(repository: Repository, ref: str) -> bool:
    names = (f"refs/heads/{branch_name(ref)}", f"refs/remotes/{repository.remote}/{branch_name(ref)}")
    return ref != "HEAD" and any(repository.maybe("show-ref", "--verify", name) for name in names)


def _tips(repository: Repository, ref: str) -> list[str]:
    """Returns the commits of a ref, locally and on the remote, since either may be ahead."""
    names = (ref, f"refs/remotes/{repository.remote}/{ref}") if ref != "HEAD" and repository.remote else (ref,)
    return list(dict.fromkeys(filter(None, map(repository.commit, names))))


def _merge_target(repository: Repository, head: str, branch: str) -> str | None:
    """Returns the first parent, if this is the merge commit that GitHub makes for a pull request."""
    parents = repository.parents(head)
    subject = repository.text("log", "-1", "--format=%s", head)
    made_by_github = len(parents) == 2 and subject == f"Merge {parents[1]} into {parents[0]}"
    return parents[0] if made_by_github and branch == default_ref(repository) else None


def _fetch_tip(repository: Repository, ref: str) -> str:
    try:
        if re.fullmatch(r"[0-9a-f]{40,64}", ref):
            return repository.ensure(ref)
        names = f"refs/heads/{branch_name(ref)}", f"refs/tags/{ref}"
        listed = repository.text("ls-remote", "--", repository.remote or ".", *names)
    except PerfgateError as error:
        raise PerfgateError(f"'{ref}' is not in this clone, and could not be fetched: {error}") from error
    if not listed:
        branches = repository.text("for-each-ref", "--format=%(refname:short)", "refs/heads", "refs/remotes")
        raise PerfgateError(f"there is no branch, tag or commit '{ref}'. {suggest(ref, branches.split())}")
    return repository.text("rev-parse", f"{repository.ensure(listed.split()[0])}^{{commit}}")


def _merge_base(repository: Repository, head: str, tips: list[str], ref: str) -> str:
    for depth in (*DEEPER, None):
        if found := repository.maybe("merge-base", head, *tips):
            return found
        if depth is None or not repository.is_shallow():
            break
        try:
            repository.fetch(head, *tips, depth=depth)
        except PerfgateError:  # The remote does not know a head that was committed here.
            repository.fetch(*tips, depth=depth)
    raise PerfgateError(f"this commit shares no history with '{ref}'. Give the branch that it started from")
