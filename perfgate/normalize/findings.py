"""What sampling a case found out, apart from its timings."""

from dataclasses import dataclass, field

from msgspec import Struct

from perfgate.normalize.sample import Role


class FedInput(Struct, frozen=True):
    name: str
    dtype: str
    shape: list[int]
    given: str  # What it was fed, and why.

    def __str__(self) -> str:
        return f"{self.name} {self.dtype}[{','.join(map(str, self.shape))}]: {self.given}"


class Unexercised(Struct, frozen=True):
    """Work that the inputs did not reach."""

    what: str
    differs: bool  # Between the base and the head.
    within: list[str] = []  # What would be said of each branch or loop around it, had that not run.
    ops: list[str] = []  # Those that ran on empty tensors, as with `nodes`.
    nodes: list[str] = []


@dataclass
class Findings:
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    inputs: list[FedInput] = field(default_factory=list)
    inputs_from: Role = Role.HEAD
    unexercised: list[Unexercised] = field(default_factory=list)


def described(inputs: list[FedInput], most: int = 8) -> list[str]:
    """Inputs that were fed alike, as the layers of a cache are, share a line."""
    alike: dict[object, list[FedInput]] = {}
    for each in inputs:
        alike.setdefault((each.dtype, *each.shape, each.given), []).append(each)
    lines = [
        line
        for first, *rest in alike.values()
        for line in ([f"{first} (and {len(rest)} more like it)"] if len(rest) > 2 else map(str, (first, *rest)))
    ]
    return lines[:most] + ([f"and {len(lines) - most} more, in the JSON"] if len(lines) > most else [])


def unexercised_warning(found: Unexercised) -> str:
    where = ", and the two models differ there" if found.differs else ""
    ops = f" ({', '.join(found.ops[:5])})" if found.ops else ""
    return f"Not all of the model was exercised: {found.what}{ops}{where}. Give real inputs with `sample` or `inputs`."
