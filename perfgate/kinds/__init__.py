"""One module for each kind of benchmark, named after its config key. Only this package may ask which kind it has."""

import re
from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING

from perfgate.runtimes import is_model

if TYPE_CHECKING:
    from perfgate.config.schema import Benchmark
    from perfgate.kinds.kind import Kind
    from perfgate.normalize.sample import Role
    from perfgate.run.side import Side


def kind_named(key: str) -> "Kind":
    """Imports a kind on first use, so that a run pays only for those that it has."""
    kind: Kind = import_module(f"perfgate.kinds.{key}").KIND
    return kind


def kind_of(benchmark: "Benchmark") -> "Kind":
    return kind_named(benchmark.kind)


def shared_kind(sides: "Mapping[Role, Side]") -> "Kind":
    """Gives the kind of these sides. Raises OtherKindError for one that differs from the head."""
    from perfgate.config.kinds import KINDS
    from perfgate.normalize.sample import Role
    from perfgate.run.side import OtherKindError

    head = sides[Role.HEAD].kind
    for side in (each for each in sides.values() if each.kind != head):
        nouns = KINDS[side.kind].noun, KINDS[head].noun
        raise OtherKindError(side.role, "this benchmark is a {} on one side and a {} on the other".format(*nouns))
    return kind_named(head)


def runnable_kind(argument: str) -> str | None:
    """Gives the kind of a file that is named on the command line, or None for a trace."""
    return "model" if is_model(argument) else "python" if re.search(r"\.py:(?!\d)\w+$", argument) else None
