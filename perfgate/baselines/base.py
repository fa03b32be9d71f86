"""Finds the commit that a change started from, wherever CI has left the repository."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from perfgate.baselines.git import Repository
from perfgate.errors import PerfgateError, suggest

DEEPER = ("--deepen=32", "--deepen=256", "--deepen=2048", "--unshallow")


@dataclass(frozen=True)
class Build:
    """What the CI system says that it is building."""

    commit: str = ""
    pushed_branch: str = ""
    before_push: str = ""
    merge_target: str = ""
    proposed_commit: str = ""  # A pull request's own tip.
    queue_base: str = ""
    default_branch: str = ""

    @classmethod
    def from_environment(cls) -> "Build":
        get = os.environ.get
        if event_name := get("GITHUB_EVENT_NAME"):
            path = Path(get("GITHUB_EVENT_PATH", ""))
            event = json.loads(path.read_bytes()) if path.is_file() else {}
            queue = event.get("merge_group", {})
            # A scheduled or manual run on a branch also asks about its newest commit.
            on_branch = get("GITHUB_REF", "").startswith("refs/heads/")
            return cls(
                commit=get("GITHUB_SHA", ""),
                pushed_branch=_short(get("GITHUB_REF", "")) if on_branch else "",
                before_push=event.get("before", "") if event_name == "push" else "",
                merge_target=get("GITHUB_BASE_REF") or _short(queue.get("base_ref", "")),
                proposed_commit=event.get("pull_request", {}).get("head", {}).get("sha", ""),
                queue_base=queue.get("base_sha", ""),
                default_branch=event.get("repository", {}).get("default_branch", ""),
            )
        if get("GITLAB_CI"):
            return cls(
                commit=get("CI_COMMIT_SHA", ""),
                pushed_branch=get("CI_COMMIT_BRANCH", ""),
                before_push=get("CI_COMMIT_BEFORE_SHA", ""),
                default_branch=get("CI_DEFAULT_BRANCH", ""),
            )
        if get("JENKINS_URL") and not get("CHANGE_ID"):
            branch = get("BRANCH_NAME") or _short(get("GIT_BRANCH", ""))
            return cls(get("GIT_COMMIT", ""), branch, get("GIT_PREVIOUS_SUCCESSFUL_COMMIT", ""))
        return cls()


def default_ref(repository: Repository) -> str:
    build = Build.from_environment()
    remote_head = repository.maybe("symbolic-ref", "--quiet", "refs/remotes/origin/HEAD")
    named = build.merge_target or build.default_branch or _short(remote_head or "")
    return named or next((name for name in ("main", "master") if _tips(repository, name)), "main")


def find_base(repository: Repository, ref: str) -> str | None:
    """None if there is nothing earlier to compare with."""
    tips, head = _tips(repository, ref), repository.commit("HEAD")
    if head is None:
        return None
    build, branch = Build.from_environment(), _short(ref)
    if build.commit == head:
        parents = repository.parents(head)
        if build.merge_target == branch and build.queue_base:
            return repository.ensure(build.queue_base)
        if build.merge_target == branch and len(parents) == 2 and head != build.proposed_commit:
            return repository.ensure(parents[0])
        if build.pushed_branch == branch:
            if re.fullmatch(r"(?!0+$)[0-9a-f]{40,64}", build.before_push) and build.before_push != head:
                return repository.ensure(build.before_push)
            return repository.ensure(parents[0]) if parents else None
    if not tips and repository.is_shallow() and (target := _merge_target(repository, head, branch)):
        return repository.ensure(target)
    return _merge_base(repository, head, tips or [_fetch_tip(repository, ref)], ref)


def _tips(repository: Repository, ref: str) -> list[str]:
    """A local branch may lag behind the remote's, or lead it, so both count."""
    names = (ref, f"refs/remotes/{repository.remote()}/{ref}") if ref != "HEAD" else (ref,)
    return list(dict.fromkeys(filter(None, map(repository.commit, names))))


def _merge_target(repository: Repository, head: str, branch: str) -> str | None:
    """The first parent, if this is the merge commit that GitHub makes for a pull request."""
    parents = repository.parents(head)
    subject = repository.text("log", "-1", "--format=%s", head)
    made_by_github = len(parents) == 2 and subject == f"Merge {parents[1]} into {parents[0]}"
    return parents[0] if made_by_github and branch == default_ref(repository) else None


def _fetch_tip(repository: Repository, ref: str) -> str:
    try:
        if re.fullmatch(r"[0-9a-f]{40,64}", ref):
            return repository.ensure(ref)
        listed = repository.output(
            "ls-remote",
            "--",
            repository.remote() or ".",
            f"refs/heads/{_short(ref)}",
            f"refs/tags/{ref}",
            env=repository.credentials(),
        )
    except PerfgateError as error:
        raise PerfgateError(f"'{ref}' is not in this clone, and could not be fetched: {error}") from error
    if not listed:
        branches = repository.text("for-each-ref", "--format=%(refname:short)", "refs/heads", "refs/remotes")
        raise PerfgateError(f"there is no branch, tag or commit '{ref}'. {suggest(ref, branches.split())}")
    return repository.text("rev-parse", f"{repository.ensure(listed.split()[0].decode())}^{{commit}}")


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


def _short(ref: str) -> str:
    return re.sub(r"^(refs/heads/|(refs/remotes/)?origin/)", "", ref)
