"""How a change alters the way that a benchmark is run. Any of it can hide a slower model, so it is always shown."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from perfgate.config.case import Case

WHOLE_KEYS = {
    "threads",
    "runtime",
    "providers",
    "signature",
    "library",
    "custom_ops",
    "command",
    "python",
    "part",
    "sample",
}
KEYS_BY_ENTRY = {"options", "inputs"}


class SettingChange(NamedTuple):
    key: str
    was: str
    now: str


def setting_changes(head: Case, base: Case) -> Iterator[SettingChange]:
    was, now = _settings(base), _settings(head)
    for key in was | now:
        if was.get(key) != now.get(key):
            yield SettingChange(key, _written(was.get(key)), _written(now.get(key)))


def _settings(case: Case) -> dict[str, Any]:
    keys = case.benchmark.model_dump(include=WHOLE_KEYS | KEYS_BY_ENTRY, exclude_none=True, warnings=False)
    entries = {key: keys.pop(key) for key in sorted(KEYS_BY_ENTRY)} | {"dims": case.dims}
    return keys | {f"{key}.{name}": value for key, section in entries.items() for name, value in section.items()}


def _written(value: Any) -> str:
    if value is None or value == []:
        return "unset"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False).replace('"', "")
