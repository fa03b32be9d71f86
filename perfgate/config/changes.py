"""Lists the settings that a change alters. Any of them can hide a slowdown, so every report shows them."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from perfgate.config.case import Case

# Every other key is shown, including any that is added later.
NOT_SHOWN = {
    *("budgets", "machine", "noise", "time_limit"),  # Reported under `loosened`.
    "cases",  # Each case's own settings are compared.
    "timeout",
}
SHOWN_BY_ENTRY = ("inputs", "options", "dims", "load")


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
    keys = case.benchmark.model_dump(exclude=NOT_SHOWN, exclude_none=True, by_alias=True, warnings=False)
    keys |= {"dims": case.dims, "load": case.load}
    entries = {key: keys.pop(key) for key in SHOWN_BY_ENTRY}
    return keys | {f"{key}.{name}": value for key, section in entries.items() for name, value in section.items()}


def _written(value: Any) -> str:
    if value is None or value == []:
        return "unset"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False).replace('"', "")
