"""Picks values out of a command's output, with the regular expressions and JMESPath expressions under `results`."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from perfgate.errors import PerfgateError
from perfgate.printed_units import meaning_of

THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
QUANTITY = re.compile(r"([A-Za-z][\w ]*[:=]?)?\s*\d[\d,.]*\s*([^\W\d][\w/]*)")


class Row(NamedTuple):
    """One printed value."""

    name: str
    unit: str
    value: float
    rounding: float = 0.0  # The share by which it may be off.
    is_a_repetition: bool = False


class Selector(NamedTuple):
    """One entry under `results`. It has a `pattern` or a `json` expression."""

    pattern: str | None
    json: str | None
    name: str | None
    unit: str | None
    repeats: bool

    def rows(self, text: str, documents: Sequence[Any]) -> list[Row]:
        found: Iterator[Mapping[str, Any]]
        if self.pattern:
            found = (match.groupdict() for match in re.finditer(self.pattern, text, re.MULTILINE))
        else:
            import jmespath

            found = (fields for each in documents for fields in _fields_in(jmespath.search(self.json or "", each)))
        if rows := list(map(self._row_of, found)):
            return rows
        raise PerfgateError(f"'{self.pattern or self.json}' under `results` matches nothing. Correct it")

    def _row_of(self, fields: Mapping[str, Any]) -> Row:
        named = (
            str(value).strip() for key, value in fields.items() if key not in ("value", "unit") and value is not None
        )
        name = " ".join(filter(None, (self.name, *named))) or "result"
        unit = str(fields.get("unit") or self.unit or name).strip()
        return Row(" ".join(name.split()), unit, *number_in(fields["value"]), self.repeats)


def _fields_in(found: Any) -> Iterator[Mapping[str, Any]]:
    """Takes a number, an object with a `value`, an object of values by name, or a list of any of these."""
    if isinstance(found, list):
        yield from (fields for each in found for fields in _fields_in(each))
    elif not isinstance(found, dict):
        yield from [] if found is None else [{"value": found}]
    elif "value" not in found:
        yield from ({"name": name, "value": value} for name, value in found.items() if value is not None)
    elif any(value is not None for value in found.values()):
        # Other fields may be figures of the run, such as its spread, which must not make the name.
        kept = ("name", "unit", "value")
        yield {key: each for key, each in found.items() if key in kept or not ("name" in found or type(each) is float)}


def number_in(printed: Any) -> tuple[float, float]:
    """Returns a printed number, or NaN, and the share of it that half of its last digit is."""
    if isinstance(printed, int | float):
        return printed, 0.0
    text = str(printed).strip()
    try:
        number = Decimal(text.replace(",", "") if THOUSANDS.fullmatch(text) else text.replace(",", "."))
        return float(number), 0.5 / int("".join(map(str, number.as_tuple().digits))) if number else 0.0
    except (ArithmeticError, ValueError):
        return math.nan, 0.0


def suggested_pattern(text: str) -> str:
    """Writes a pattern for the last time, size or rate in a text, or else an example."""
    labels = [label for label, unit in QUANTITY.findall(text) if meaning_of(unit)]
    label = re.sub(r"\d+", r"\\d+", labels[-1].strip()) if labels else "took"
    return rf"{label} *(?P<value>[0-9.,]+) *(?P<unit>[\w/]+)".lstrip(" *")
