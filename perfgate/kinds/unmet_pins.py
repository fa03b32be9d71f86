"""Finds the packages that were used, and whose pins moved though both sides have one version."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from perfgate.environments.environment import Environment
from perfgate.environments.installed import files_of
from perfgate.kinds.dependencies import Dependencies
from perfgate.run.usage import Usage
from perfgate.text import and_more

if TYPE_CHECKING:
    from perfgate.environments.pins import MovedPin

INSTALLERS = {"pip", "setuptools", "wheel"}


def used_pins(
    base: Dependencies, bases: Usage, head: Dependencies, heads: Usage, are_of_builds: bool = False
) -> Iterator[str]:
    """Describes those of the base's unmet pins that its builds or its runs have used."""

    def is_used(pin: "MovedPin") -> bool:
        """A package that only one side lists matters if the other gets it anyway."""
        packages = pin.packages - INSTALLERS if are_of_builds else pin.packages
        sides = [(base, bases)] if pin.now else []
        sides += [(head, heads)] if pin.was else []
        environments = ((side.built_in if are_of_builds else side.runs_in, usage) for side, usage in sides)
        return any(_uses(environment, usage, package) for environment, usage in environments for package in packages)

    if used := list(filter(is_used, base.unmet_pins)):
        yield moved_pin_error(used, base)


def _uses(environment: Environment, usage: Usage, package: str) -> bool:
    if package == "numpy" and _only_the_worker_needs_numpy(usage):
        return False
    found = (environment.packages.installed() | environment.built_packages()).get(package)
    return not files_of(package, found, environment.packages.python).isdisjoint(usage.real_paths)


def _only_the_worker_needs_numpy(usage: Usage) -> bool:
    """Whether no module mentions numpy, apart from numpy's own, the worker's and the standard library's."""
    harmless = {"numpy", "perfgate_worker", "__main__", *sys.stdlib_module_names}
    files = (Path(file) for name, file in usage.modules.items() if name.partition(".")[0] not in harmless)
    is_a_workers = not usage.modules or any(name.startswith("perfgate_worker.") for name in usage.modules)
    return is_a_workers and not any(file.is_file() and b"numpy" in file.read_bytes() for file in files)


def moved_pin_error(pins: "Sequence[MovedPin]", base: Dependencies) -> str:
    named = base.inputs.benchmark.requirements
    first = pins[0]
    if first.is_condas and (named or not first.is_a_runtime):
        fix = "Make the base's environment with conda, and pass its Python as --baseline-python"
    elif first.packages & base.built_in.built_packages().keys():
        fix = f"The build installs its own version. Give it --no-deps, with `requirements: {first.path}`"
    elif named:
        fix = f"Under `requirements`, name {first.path} in place of {named}, or pass --baseline-python"
    else:
        fix = f"Add `requirements: {first.path}`, or pass --baseline-python"
    moved = and_more(list(map(str, pins)))
    return f"{moved}, but both sides would run on the version that is installed, so a slow upgrade would pass. {fix}"
