"""Keeps one comment on the pull request up to date."""

import json
import os
import re
import urllib.request
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote

from perfgate.errors import PerfgateError
from perfgate.reports import markdown, wording
from perfgate.result import Result

COMMENT_BYTES = 65_000  # GitHub refuses over 65,536 characters.
MAX_PAGES = 50
TIMEOUT_S = 20
HEADERS = {"Accept": "application/vnd.github+json", "Content-Type": "application/json", "User-Agent": "perfgate"}


def post_comment(result: Result, key: str) -> str:
    """Posts or updates the comment, and says what it did. An uneventful result only updates an existing one."""
    event_path = os.environ.get("GITHUB_EVENT_PATH")
    event = json.loads(Path(event_path).read_bytes()) if event_path else {}
    if not (number := event.get("pull_request", {}).get("number")):
        return "No comment: this is not a pull request."
    for name in ("GITHUB_API_URL", "GITHUB_TOKEN", "GITHUB_REPOSITORY"):
        if name not in os.environ:
            raise PerfgateError(f"{name} is not set")
    root = os.environ["GITHUB_API_URL"].rstrip("/")
    issues = f"{root}/repos/{os.environ['GITHUB_REPOSITORY']}/issues"
    marker = f"<!-- perfgate:{quote(key, safe='').replace('-', '%2D')[:300]} -->\n"
    comments = f"{issues}/{int(number)}/comments"
    try:
        own = _own_comment(root, f"{comments}?per_page=100", marker)
        if own is None and not _is_worth_a_comment(result):
            return "No comment: there is nothing to tell."
        method, url = ("POST", comments) if own is None else ("PATCH", f"{issues}/comments/{own}")
        _call(method, url, {"body": marker + markdown.render(result, COMMENT_BYTES)})
    except HTTPError as error:
        needs = ". Give the job `pull-requests: write` under `permissions:`. A pull request from a fork never gets it"
        forbidden = needs if error.code in (403, 404) else ""
        raise PerfgateError(f"GitHub answered {error.code} {error.reason}{forbidden}") from error
    except (OSError, HTTPException, ValueError) as error:
        raise PerfgateError(f"GitHub did not answer as expected ({error})") from error
    return "Posted the comment." if own is None else "Updated the comment."


def _is_worth_a_comment(result: Result) -> bool:
    for case in result.cases:
        changes_a_setting = any(change.kind == "setting" for change in case.exact_changes)
        if wording.state_of(case) == "waived" or wording.changes_outputs(case) or changes_a_setting:
            return True  # Its pass may hide something.
    return result.verdict != "pass" or bool(result.loosened)


def _call(method: str, url: str, body: dict[str, str] | None = None) -> tuple[Any, str]:
    """Sends a request to GitHub's REST API, and returns the JSON answer and its Link header."""
    request = urllib.request.Request(url, json.dumps(body).encode() if body else None, HEADERS, method=method)
    request.add_unredirected_header("Authorization", f"Bearer {os.environ['GITHUB_TOKEN']}")
    try:
        with urllib.request.urlopen(request, timeout=TIMEOUT_S) as response:
            return json.load(response), response.headers.get("Link", "")
    except HTTPError as error:
        says_to_wait = "Retry-After" in error.headers or error.headers.get("X-RateLimit-Remaining") == "0"
        if error.code == 429 or (error.code == 403 and (says_to_wait or b"rate limit" in error.read().lower())):
            raise PerfgateError("GitHub's rate limit was reached. Run the job again later") from error
        raise


def _own_comment(root: str, url: str, marker: str) -> int | None:
    """Finds the id of the comment with this marker. Anyone can paste that, so the author must match too."""
    for _ in range(MAX_PAGES):
        page, links = _call("GET", url)
        for comment in page:
            if (comment.get("body") or "").startswith(marker) and _is_me(root, comment.get("user") or {}):
                return int(comment["id"])
        following = re.search(r'<([^>]+)>;\s*rel="next"', links)
        if following is None or not following[1].startswith(f"{root}/"):
            break
        url = following[1]
    return None


def _is_me(root: str, author: dict[str, str]) -> bool:
    try:
        return bool(_call("GET", f"{root}/user")[0]["login"] == author.get("login"))
    except HTTPError:  # The job's own token, like any app's, has no user.
        return author.get("type") == "Bot"
