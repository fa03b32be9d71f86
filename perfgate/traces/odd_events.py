"""Skips and counts the JSON events that a reader cannot use, so that they do not cost the whole file."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from types import GenericAlias
from typing import Generic, Literal, NamedTuple, TypeVar

import msgspec

from perfgate.errors import PerfgateError
from perfgate.text import shortened
from perfgate.traces.trace import Trace
from perfgate.units import plural

Event = TypeVar("Event")
# An op, another event that times rest on, such as a run or a kernel, or one that no result needs.
Importance = Literal["op", "timed", "unused"]
LISTED_KINDS = 3


class Label(NamedTuple):
    """As much as can be told of an event that does not decode."""

    ph: str
    cat: str
    name: str
    pid: str


class EventDecoder(Generic[Event]):
    """Decodes the events of a trace, and counts and reports those that are damaged or unknown."""

    def __init__(self, event_type: type[Event], importance: Callable[[Label], Importance]) -> None:
        array_type = GenericAlias(list, event_type)
        # Forks of the profilers write numbers as text.
        self._all: msgspec.json.Decoder[list[Event]] = msgspec.json.Decoder(array_type, strict=False)
        self._one = msgspec.json.Decoder(event_type, strict=False)
        self._importance = importance
        self.damaged = Counter[Importance]()
        self.unknown = Counter[str]()  # By category.

    def decode(self, array: bytes | msgspec.Raw) -> list[Event]:
        """Decodes an array of events, skipping damaged ones. A damaged op is an error, as its row would be wrong."""
        with suppress(msgspec.ValidationError):
            return self._all.decode(array)
        events = []
        for raw in msgspec.json.decode(array, type=list[msgspec.Raw]):
            try:
                events.append(self._one.decode(raw))
            except msgspec.ValidationError as error:
                label = _label(raw)
                if self._importance(label) == "op":
                    raise PerfgateError(
                        f"the op {shortened(label.name, 80)!r} is damaged ({error}). Record the profile again"
                    ) from error
                self.damaged[self._importance(label)] += 1
        return events

    def report(self, trace: Trace) -> None:
        if count := self.damaged["timed"]:
            trace.defects.append(f"Left out {plural(count, 'damaged event')} of runs or device work.")
        if count := self.damaged["unused"]:
            trace.warnings.append(f"Left out {plural(count, 'unreadable event')}, which no result needs.")
        if self.unknown:
            kinds = ", ".join(shortened(kind, 40) for kind, _ in self.unknown.most_common(LISTED_KINDS))
            trace.warnings.append(
                f"Left out {plural(self.unknown.total(), 'event')} of a kind that perfgate does not know ({kinds}). "
                "If that is a device's work, its time is in no row."
            )


def _label(raw: msgspec.Raw) -> Label:
    try:
        fields = msgspec.json.decode(raw, type=dict[str, msgspec.Raw])
    except msgspec.ValidationError:
        fields = {}
    return Label(*(bytes(fields.get(key, b"")).decode(errors="replace").strip('"') for key in Label._fields))
