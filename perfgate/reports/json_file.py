"""Results as JSON, and back."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from perfgate.result import FORMAT, Result
from perfgate.versioned import decode

if TYPE_CHECKING:
    from perfgate.history_result import History
    from perfgate.normalize.summary import TraceSummary


def render(report: "Result | TraceSummary | History") -> str:
    # Unlike msgspec, json can write the lone surrogates that stand for undecodable file names.
    return json.dumps(msgspec.to_builtins(report), separators=(",", ":")) + "\n"


def read_result(path: Path) -> Result:
    return decode(path.read_bytes(), Result, FORMAT, str(path), "run `perfgate check --json` again")
