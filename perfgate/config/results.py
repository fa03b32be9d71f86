"""The keys under `results` and `units`."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from perfgate.config.values import Section
from perfgate.printed_units import meaning_of


class ResultSpec(Section):
    pattern: str | None = None
    """A regular expression with a group named `value`, and perhaps `unit`. Its other named groups make the name."""
    json_: Annotated[str | None, Field(alias="json")] = None
    """A JMESPath expression that gives numbers, or objects with the same keys as a pattern's groups."""
    name: str | None = None
    unit: str | None = None
    repeats: bool = False
    """Whether the values of one name are repetitions, whose median counts. By default each is a case."""

    @model_validator(mode="after")
    def _can_select(self) -> Self:
        import jmespath

        if bool(self.pattern) == bool(self.json_):
            raise ValueError("give exactly one of pattern and json")
        try:
            if self.json_:
                jmespath.compile(self.json_)
            elif "value" not in re.compile(self.pattern or "").groupindex:
                raise ValueError("the pattern needs a group for the number, as in (?P<value>[0-9.]+)")
        except re.error as error:
            raise ValueError(f"this is not a regular expression: {error}") from error
        return self


def _as_specs(value: Any) -> Any:
    entries = value if isinstance(value, list) else [value]
    return [{"pattern": entry} if isinstance(entry, str) else entry for entry in entries]


def _not_contradicting(units: dict[str, str]) -> dict[str, str]:
    for unit, way in units.items():
        meaning = meaning_of(unit)
        if meaning and way == ("lower" if meaning.measure.higher_is_better else "higher"):
            raise ValueError(f"'{unit}' is a unit of {meaning.measure.name}, so it cannot be '{way}'. Remove this")
    return units


Written = str | ResultSpec
Results = Annotated[list[ResultSpec], BeforeValidator(_as_specs, json_schema_input_type=Written | list[Written])]
Units = Annotated[dict[str, Literal["higher", "lower", "ignore"]], AfterValidator(_not_contradicting)]
