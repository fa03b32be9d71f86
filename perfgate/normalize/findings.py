"""What sampling a case found out, apart from its timings."""

import math
from dataclasses import dataclass, field

from more_itertools import map_reduce
from msgspec import Struct

from perfgate.normalize.sample import Role
from perfgate.text import and_more
from perfgate.units import small

CLOSE_COSINE = 0.9999999
CLOSE_ERROR = 1e-3  # Of an output's largest value.


class FedInput(Struct, frozen=True):
    """An input tensor that a model was given."""

    name: str
    dtype: str
    shape: list[int]
    given: str  # What it was fed, and why.

    def __str__(self) -> str:
        return f"{self.name} {self.dtype}[{','.join(map(str, self.shape))}]: {self.given}"


class Unexercised(Struct, frozen=True):
    """Part of a model that the inputs did not make run."""

    what: str
    differs: bool  # Between the base and the head.
    within: list[str] = []  # What would be said of each branch or loop around it, had that not run.
    ops: list[str] = []  # Those that ran on empty tensors, as with `nodes`.
    nodes: list[str] = []


class OutputDifference(Struct, frozen=True):
    """How one output differs between head and base. The numbers are None where they could not be compared."""

    name: str
    max_abs_error: float | None = None
    cosine: float | None = None
    problem: str | None = None
    is_broken: bool = False  # The problem is new NaNs or infinities.
    is_random: bool = False  # The base's own differs from process to process.
    beyond_rtol: float | None = None  # The most by which an error exceeds the budget's rtol.
    largest: float | None = None  # Of the base's values, if they are floats.

    @property
    def differs(self) -> bool:
        """Whether its direction or its size changed by more than rounding could explain."""
        is_turned = self.cosine is not None and self.cosine < CLOSE_COSINE
        return is_turned or (self.largest is not None and (self.max_abs_error or 0) > CLOSE_ERROR * self.largest)


@dataclass(frozen=True)
class Findings:
    """What sampling a case found out, apart from its timings."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    inputs: list[FedInput] = field(default_factory=list)
    inputs_from: Role = Role.HEAD
    unexercised: list[Unexercised] = field(default_factory=list)
    outputs: list[OutputDifference] = field(default_factory=list)
    packages: list[tuple[str, str, str]] = field(default_factory=list)  # Each that differs, with the base's and head's.


def described(inputs: list[FedInput], most: int = 8) -> list[str]:
    """Describes inputs, one to a line. Those that were fed alike, as a cache's layers are, share a line."""
    lines: list[str] = []
    for first, *rest in map_reduce(inputs, lambda fed: (fed.dtype, *fed.shape, fed.given)).values():
        lines += [f"{first} (and {len(rest)} more like it)"] if len(rest) > 2 else map(str, (first, *rest))
    return lines[:most] + ([f"and {len(lines) - most} more, in the JSON"] if len(lines) > most else [])


def unexercised_warning(found: Unexercised) -> str:
    where = ", and the two models differ there" if found.differs else ""
    ops = f" ({', '.join(found.ops[:5])})" if found.ops else ""
    return f"Not all of the model was exercised: {found.what}{ops}{where}. Give real inputs with `sample` (--sample)."


def are_equal(outputs: list[OutputDifference]) -> bool:
    """Whether some outputs were compared, and none differs by more than rounding could explain."""
    compared = [each for each in outputs if each.max_abs_error is not None]
    are_close = all((each.max_abs_error or 0) <= CLOSE_ERROR * (each.largest or 0) for each in compared)
    return bool(compared) and are_close and not any(each.problem for each in outputs)


def agreement(outputs: list[OutputDifference]) -> str | None:
    """Says in one line how far the outputs agree, or returns None if there were none."""
    if changed := sorted((each for each in outputs if each.problem), key=lambda each: not each.is_broken):
        return f"Outputs changed: {and_more([each.name for each in changed])} ({changed[0].problem})."
    compared = [each for each in outputs if each.max_abs_error is not None]
    random = [each.name for each in outputs if each.is_random]
    if not compared:
        return "The outputs are random, and cannot be compared." if random else None
    error, cosine = max(each.max_abs_error or 0 for each in compared), min(each.cosine or 0 for each in compared)
    found = "Outputs are equal" if not error else f"Outputs agree to {small(error)}"
    if any(each.differs for each in compared):
        found = f"Outputs differ by up to {small(error)}, with a cosine of {cosine_text(cosine)}"
    left_out = [each.name for each in outputs if each.max_abs_error is None and not each.is_random]
    found += f"; {and_more(random)} is random, and cannot be compared" if random else ""
    return f"{found}; {and_more(left_out)} was not compared." if left_out else f"{found}."


def cosine_text(cosine: float) -> str:
    """Rounds down, so that outputs which differ never show a cosine of 1."""
    return f"{math.floor(cosine * 1e6) / 1e6:.6g}"
