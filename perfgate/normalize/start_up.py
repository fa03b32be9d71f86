"""What the lines of a benchmark cost while it starts."""

from typing import NamedTuple


class LineCost(NamedTuple):
    """One line's cost in one phase, with that of the libraries which it calls or imports."""

    phase: str  # "imports", "load", "prepare" or "first run".
    file: str
    line: int
    nanoseconds: int
    bytes: int
    imports: list[str]  # The top-level modules, in the order that their imports began.
