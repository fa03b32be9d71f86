"""Lets a command take several options as one value."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Any


@dataclass(frozen=True, eq=False)
class Group:
    """Several options that a command takes as one value: `options: Annotated[RunOptions, Group(...)]`."""

    build: Callable[..., object]  # Takes the options' values by name.
    options: Mapping[str, tuple[Any, object]]  # Each one's annotation for Typer, and its default.


def with_groups_spread(command: Callable[..., None]) -> Callable[..., None]:
    """Wraps a command so that Typer sees one parameter for each option of its groups."""
    groups: dict[str, Group] = {}
    parameters = []
    for name, parameter in signature(command).parameters.items():
        group = next(iter(getattr(parameter.annotation, "__metadata__", ())), None)
        if isinstance(group, Group):
            groups[name] = group
            for option, (annotation, default) in group.options.items():
                parameters.append(Parameter(option, Parameter.KEYWORD_ONLY, annotation=annotation, default=default))
        else:
            parameters.append(parameter.replace(kind=Parameter.KEYWORD_ONLY))

    @wraps(command)
    def spread(**values: object) -> None:
        built = {name: group.build(**{key: values.pop(key) for key in group.options}) for name, group in groups.items()}
        command(**values, **built)

    vars(spread)["__signature__"] = Signature(parameters)
    spread.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return spread
