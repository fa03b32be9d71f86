"""What the CI system says that it is building."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

# What Jenkins, Azure Pipelines, TeamCity, CodeBuild and Bamboo set, as they need not set CI.
SYSTEMS_WITHOUT_CI = {"JENKINS_URL", "TF_BUILD", "TEAMCITY_VERSION", "CODEBUILD_BUILD_ID", "bamboo_buildKey"}


@dataclass(frozen=True)
class CiJob:
    """The commit, branch and pull request that CI is building. What is unknown is empty."""

    commit: str = ""
    pushed_branch: str = ""
    before_push: str = ""
    merge_target: str = ""
    proposed_commit: str = ""  # A pull request's own tip.
    target_commit: str = ""  # The tip of a pull request's target, as its event gives it.
    stated_base: str = ""  # For a merge queue, or for a merge request that is built without merging.
    default_branch: str = ""

    @classmethod
    def from_environment(cls) -> "CiJob":
        get = os.environ.get
        if event_name := get("GITHUB_EVENT_NAME"):
            path = Path(get("GITHUB_EVENT_PATH", ""))
            event = json.loads(path.read_bytes()) if path.is_file() else {}
            queue = event.get("merge_group", {})
            request = event.get("pull_request", {})
            target = request.get("base", {})
            # A scheduled or manual run on a branch also asks about its newest commit.
            on_branch = get("GITHUB_REF", "").startswith("refs/heads/")
            return cls(
                commit=get("GITHUB_SHA", ""),
                pushed_branch=branch_name(get("GITHUB_REF", "")) if on_branch else "",
                before_push=event.get("before", "") if event_name == "push" else "",
                merge_target=get("GITHUB_BASE_REF") or target.get("ref") or branch_name(queue.get("base_ref", "")),
                proposed_commit=request.get("head", {}).get("sha", ""),
                target_commit=target.get("sha", ""),
                stated_base=queue.get("base_sha", ""),
                default_branch=event.get("repository", {}).get("default_branch", ""),
            )
        if get("GITLAB_CI"):
            is_merged = get("CI_MERGE_REQUEST_EVENT_TYPE") in ("merged_result", "merge_train")
            return cls(
                commit=get("CI_COMMIT_SHA", ""),
                pushed_branch=get("CI_COMMIT_BRANCH", ""),
                before_push=get("CI_COMMIT_BEFORE_SHA", ""),
                merge_target=get("CI_MERGE_REQUEST_TARGET_BRANCH_NAME", ""),
                proposed_commit=get("CI_MERGE_REQUEST_SOURCE_BRANCH_SHA" if is_merged else "CI_COMMIT_SHA", ""),
                stated_base="" if is_merged else get("CI_MERGE_REQUEST_DIFF_BASE_SHA", ""),
                default_branch=get("CI_DEFAULT_BRANCH", ""),
            )
        if get("JENKINS_URL") and not get("CHANGE_ID"):
            branch = get("BRANCH_NAME") or branch_name(get("GIT_BRANCH", ""))
            return cls(get("GIT_COMMIT", ""), branch, get("GIT_PREVIOUS_SUCCESSFUL_COMMIT", ""))
        return cls(merge_target=get("CHANGE_TARGET", "") if get("JENKINS_URL") else "")


def branch_name(ref: str) -> str:
    return re.sub(r"^(refs/heads/|(refs/remotes/)?origin/)", "", ref)


def is_in_ci() -> bool:
    return os.environ.get("CI", "").lower() not in ("", "0", "false") or not SYSTEMS_WITHOUT_CI.isdisjoint(os.environ)
