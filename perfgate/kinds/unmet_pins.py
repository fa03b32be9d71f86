"""Finds the packages that were used, and whose pins moved though both sides have one version."""

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from perfgate.config.schema import Benchmark
from perfgate.environments.environment import Environment
from perfgate.environments.installed import files_of
from perfgate.environments.pins import MovedPin
from perfgate.environments.pip_files import text_of
from perfgate.kinds import kind_of
from perfgate.kinds.installation import Installation
from perfgate.normalize.sample import Role
from perfgate.run.side import Side, UnequalSidesError
from perfgate.run.usage import Usage
from perfgate.text import and_more

PYTHON_VERSION = re.compile(r"^[^#\n]*?(\d+\.\d+)", re.MULTILINE)  # Without its patch release.
INSTALLERS = {"pip", "setuptools", "wheel"}
Ran = tuple[Environment, Usage]  # Where some processes of a side ran, and what they used.


def with_unmet_pins(side: Side, head: Side, benchmark: Benchmark, moved: Sequence[MovedPin]) -> Side:
    """Gives a side the pins that its runs must be checked for. Raises UnequalSidesError if one is known to be used."""
    own = Installation.of(side)
    heads = Installation.of(head)
    has_another_python = own.runs_in.packages.python != heads.runs_in.packages.python
    if own.runs_in.named or (heads.runs_in.named and has_another_python):
        return side
    _refuse_one_python_for_two(side.role, own, heads)
    if not moved:
        return side
    now, was = (record.built_in.versions() | record.runs_in.versions() for record in (heads, own))
    overridden = {*heads.built_in.built_packages(), *own.built_in.built_packages()}
    named = benchmark.requirements
    unfollowed = [pin for pin in moved if pin.is_condas or pin.path != named or pin.packages & overridden]
    unmet = [pin for pin in unfollowed if all(now.get(package) == was.get(package) for package in pin.packages)]
    builds = [(record.built_in, Usage.of_logs([record.built_in.usage_log])) for record in (own, heads)]
    used = [pin for pin in unmet if _is_used(pin, pin.packages - INSTALLERS, *builds)]
    if own.inputs.artifact and (runtime := kind_of(benchmark).runtime(benchmark)):
        # A model uses its runtime. Only a run can tell what that or the user's native code loads.
        if not head.runtime_folders:
            used = [pin for pin in unmet if pin.was and not pin.packages.isdisjoint(runtime.packages)] or used
        unmet = [pin for pin in unmet if pin.is_condas or own.inputs.runs_other_code]
    if used:
        raise UnequalSidesError(side.role, _advice(used, own))
    return replace(side, installation=replace(own, unmet_pins=unmet))


def _refuse_one_python_for_two(role: Role, base: Installation, head: Installation) -> None:
    """Raises if the job follows a .python-version that the change moves, and the benchmark runs on Python."""
    texts = (text_of(".python-version", side.tree.read) for side in (base, head))
    was, now, jobs = (PYTHON_VERSION.findall(text)[:1] for text in (*texts, head.runs_in.packages.python.version))
    names_python = re.search(r"python|\.py\b", " ".join(head.inputs.arguments))
    if was and was != now == jobs and (names_python or kind_of(head.inputs.benchmark).runs_against_any_base):
        moved = f".python-version changes {was[0]} to {now[0]}"
        fix = "Make an environment with the base's Python, and pass it as --baseline-python"
        raise UnequalSidesError(role, f"{moved}, but both sides would run on the new one. {fix}")


def used_pins(base: Installation, bases: Usage, head: Installation, heads: Usage) -> Iterator[str]:
    """Describes those of the base's unmet pins that its runs have used."""
    runs = (base.runs_in, bases), (head.runs_in, heads)
    if used := [pin for pin in base.unmet_pins if _is_used(pin, pin.packages, *runs)]:
        yield _advice(used, base)


def _is_used(pin: MovedPin, packages: set[str], base: Ran, head: Ran) -> bool:
    """A package that only one side lists matters if the other gets it anyway."""
    return any((pin.now and _uses(*base, name)) or (pin.was and _uses(*head, name)) for name in packages)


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


def _advice(pins: Sequence[MovedPin], base: Installation) -> str:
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
