"""Keeps one comment on the pull request up to date."""

import json
import os
import re
import time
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
USUAL_WAIT_S, MAX_WAITING_S = 60, 180
HEADERS = {"Accept": "application/vnd.github+json", "Content-Type": "application/json", "User-Agent": "perfgate"}


def post_comment(result: Result, key: str) -> str:
    """Posts or updates the comment, and says what it did. An uneventful result only updates an existing one."""
    event_path = os.environ.get("GITHUB_EVENT_PATH")
    event = json.loads(Path(event_path).read_bytes()) if event_path else {}
    if not (number := event.get("pull_request", {}).get("number")):
        return "No comment: this is not a pull request."
    api = _Api()
    marker = f"<!-- perfgate:{quote(key, safe='').replace('-', '%2D')[:300]} -->\n"
    comments = f"{api.repository}/issues/{int(number)}/comments"
    try:
        own = api.own_comment(f"{comments}?per_page=100", marker)
        if own is None and not _is_worth_a_comment(result):
            return "No comment: there is nothing to tell."
        method, url = ("POST", comments) if own is None else ("PATCH", f"{api.repository}/issues/comments/{own}")
        api.call(method, url, {"body": marker + markdown.render(result, COMMENT_BYTES)})
    except HTTPError as error:
        needs = ". Give the job `pull-requests: write` under `permissions:`. A pull request from a fork never gets it"
        forbidden = needs if error.code in (403, 404) else ""
        raise PerfgateError(f"GitHub answered {error.code} {error.reason}{forbidden}") from error
    except (OSError, HTTPException, ValueError) as error:
        raise PerfgateError(f"GitHub did not answer as expected ({error})") from error
    return "Posted the comment." if own is None else "Updated the comment."


def _is_worth_a_comment(result: Result) -> bool:
    may_hide_something = any(
        wording.state_of(case) == "waived"
        or wording.changes_outputs(case)
        or any(change.kind == "setting" for change in case.exact_changes)
        for case in result.cases
    )
    return result.verdict != "pass" or bool(result.loosened) or may_hide_something


def _wait_after(error: HTTPError) -> float | None:
    """Returns the seconds that GitHub's rate limit asks a client to wait, or None for any other error."""
    if error.code not in (403, 429):
        return None
    if (told := error.headers.get("Retry-After", "")).isdecimal():
        return max(1.0, float(told))
    if error.headers.get("X-RateLimit-Remaining") == "0":
        return max(1.0, float(error.headers.get("X-RateLimit-Reset") or 0) - time.time() + 1)
    return USUAL_WAIT_S if error.code == 429 or b"rate limit" in error.read().lower() else None


class _Api:
    """A small client for GitHub's REST API."""

    def __init__(self) -> None:
        self._waited_s = 0.0
        try:
            self.root, self.token = os.environ["GITHUB_API_URL"].rstrip("/"), os.environ["GITHUB_TOKEN"]
            self.repository = f"{self.root}/repos/{os.environ['GITHUB_REPOSITORY']}"
        except KeyError as error:
            raise PerfgateError(f"{error.args[0]} is not set") from error

    def call(self, method: str, url: str, body: dict[str, str] | None = None) -> tuple[Any, str]:
        """Sends a request, waiting out rate limits, and returns the JSON answer and its Link header."""
        request = urllib.request.Request(url, json.dumps(body).encode() if body else None, HEADERS, method=method)
        request.add_unredirected_header("Authorization", f"Bearer {self.token}")
        while True:
            try:
                with urllib.request.urlopen(request, timeout=TIMEOUT_S) as response:
                    return json.load(response), response.headers.get("Link", "")
            except HTTPError as error:
                if (wait_s := _wait_after(error)) is None:
                    raise
                self._waited_s += wait_s
                if self._waited_s > MAX_WAITING_S:
                    problem = f"GitHub's rate limit was reached, and asks for a wait of {wait_s:.0f} s"
                    raise PerfgateError(problem) from error
                time.sleep(wait_s)

    def own_comment(self, url: str, marker: str) -> int | None:
        """Finds the id of the comment with this marker. Anyone can paste that, so the author must match too."""
        for _ in range(MAX_PAGES):
            page, links = self.call("GET", url)
            for comment in page:
                if (comment.get("body") or "").startswith(marker) and self._is_me(comment.get("user") or {}):
                    return int(comment["id"])
            following = re.search(r'<([^>]+)>;\s*rel="next"', links)
            if following is None or not following[1].startswith(f"{self.root}/"):
                break
            url = following[1]
        return None

    def _is_me(self, author: dict[str, str]) -> bool:
        try:
            return bool(self.call("GET", f"{self.root}/user")[0]["login"] == author.get("login"))
        except HTTPError:  # The job's own token, like any app's, has no user.
            return author.get("type") == "Bot"
