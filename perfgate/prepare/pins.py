"""Finds which version of a runtime a project's files ask for."""

from dataclasses import dataclass

from packaging.utils import canonicalize_name

from perfgate.prepare.requirement_files import declared_in
from perfgate.runtimes.runtime import Runtime


@dataclass(frozen=True)
class MovedPin:
    path: str
    was: list[str]
    now: list[str]

    def __str__(self) -> str:
        return f"{self.path} moves {', '.join(self.was)} to {', '.join(self.now)}"


def runtime_pins(path: str, content: bytes | None, runtime: Runtime) -> list[str]:
    """As requirements, such as `onnxruntime==1.20.1`."""
    return (
        sorted(
            {
                name + (f" @ {each.url}" if each.url else str(each.specifier))
                for each in declared_in(path, content or b"")
                if (name := canonicalize_name(each.name)) in runtime.packages and (each.specifier or each.url)
            }
        )
        if content
        else []
    )
