"""Lists the settings that a change alters. Any of them can hide a slowdown, so every report shows them."""

import json
from typing import Any

from perfgate.config.case import Case

# Every other key is shown, including any that is added later.
NOT_SHOWN = {
    *("budgets", "machine", "noise", "time_limit"),  # Reported under `loosened`.
    "cases",  # Each case's own settings are compared.
    "timeout",
}
SHOWN_BY_ENTRY = ("inputs", "options", "dims", "load")


def setting_changes(head: Case, base: Case) -> dict[str, str]:
    """Describes the change of each key, as in `8 → 1`."""
    was, now = _settings(base), _settings(head)
    changed = [key for key in was | now if was.get(key) != now.get(key)]
    return {key: f"{_written(was.get(key))} → {_written(now.get(key))}" for key in changed}


def _settings(case: Case) -> dict[str, Any]:
    keys = case.benchmark.model_dump(exclude=NOT_SHOWN, exclude_none=True, by_alias=True, warnings=False)
    keys |= {"dims": case.dims, "load": case.load}
    entries = {key: keys.pop(key) for key in SHOWN_BY_ENTRY}
    return keys | {f"{key}.{name}": value for key, section in entries.items() for name, value in section.items()}


def _written(value: Any) -> str:
    if value is None or value == []:
        return "unset"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False).replace('"', "")
