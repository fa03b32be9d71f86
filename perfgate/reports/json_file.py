"""Results as JSON, and back."""

import json
from pathlib import Path

import msgspec

from perfgate.result import FORMAT, Result
from perfgate.versioned import decode


def render(report: msgspec.Struct) -> str:
    # Unlike msgspec, json can write the lone surrogates that stand for undecodable file names.
    return json.dumps(msgspec.to_builtins(report), separators=(",", ":")) + "\n"


def read_result(path: Path) -> Result:
    return decode(path.read_bytes(), Result, FORMAT, str(path), "run `perfgate check --json` again")
