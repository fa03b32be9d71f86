"""Works out how a side's packages must differ from the job's."""

import re
from collections.abc import Callable, Iterable, Sequence

from packaging.requirements import Requirement

from perfgate.environments.declared import applies, as_requirement, for_here, name_of
from perfgate.environments.environment import Packages
from perfgate.environments.installed import installed_in
from perfgate.environments.layers import Layer
from perfgate.environments.pins import moved_ranges
from perfgate.environments.requirements import Installed, Requirements, is_met
from perfgate.git.trees import Tree
from perfgate.runtimes.runtime import Runtime
from perfgate.system.job_python import Python, job_python

# These crash beside numpy 2, and do not say so in their metadata.
OLD_ONNXRUNTIME = re.compile(r"onnxruntime[\w-]*==1\.1[0-8]\b")
ALWAYS_THERE = {"numpy", "pip", "setuptools", "wheel"}


def packages_for(
    sides: Sequence[Requirements],
    usual: Python,
    runtime: Runtime | None,
    tree: Tree,
    hides: bool,
    announce: Callable[[], None],
) -> Packages:
    """Gives packages that meet the first side's requirements. The `usual` Python's serve as they are, if they can."""
    own = sides[0]
    if all(side.digest == own.digest for side in sides) and _has_it_all(usual, own, tree):
        return Packages(usual)
    python = job_python()
    job = installed_in(python.package_path)
    wanted, *others = (side.wanted(job, sides) for side in sides)
    limits, *other_limits = ([*side.wanted(job, sides), *side.declared.constraints] for side in sides)
    upgraded = {name for other in other_limits for name in moved_ranges(other, limits) if not own.declared.is_locked}
    also = _for_the_worker(own, wanted, python, runtime)
    announce()
    renewed = {name for side in sides for name in own.with_other_contents(side)}
    layer = Layer(python, own, wanted, own.groups_in_use(job, sides), also, upgraded, renewed).installed(tree)
    added = installed_in([layer.site])
    hidden: set[str] = set()
    if hides:
        elsewhere = set().union(*(_with_dependencies(other, job) for other in others))
        needed = [*wanted, *for_here(runtime.packages if runtime else ())]
        hidden = (elsewhere & job.keys()) - _with_dependencies(needed, job | added) - ALWAYS_THERE
    if not added:
        return Packages(python, None, frozenset(hidden))
    contents = frozenset((name, each.label, str(each.origin)) for name, each in added.items())
    is_its_own = renewed or any(each.local_origin for each in added.values())
    return Packages(python, layer, frozenset(hidden), (contents, tree if is_its_own else None))


def _has_it_all(python: Python, requirements: Requirements, tree: Tree) -> bool:
    job = installed_in(python.package_path)
    limits = [each for each in requirements.declared.constraints if name_of(each) in job]
    wanted = requirements.wanted(job, [requirements])
    return not requirements.lacks_a_folder(job, tree) and all(is_met(each, job) for each in (*wanted, *limits))


def _for_the_worker(own: Requirements, wanted: list[Requirement], python: Python, runtime: Runtime | None) -> list[str]:
    """Lists what perfgate's worker needs beyond the requirements."""
    names = set(map(name_of, wanted))
    also = []
    if (own.left_out or not own.declared.is_locked) and any(OLD_ONNXRUNTIME.match(str(each)) for each in wanted):
        also.append("numpy<2")
    if not (runtime and runtime.module):
        return also
    if "numpy" not in names and not python.has("numpy"):
        also.append("numpy")
    if not python.has(runtime.module) and names.isdisjoint(own.runtime):
        also.append(runtime.packages[0])
    return also


def _with_dependencies(wanted: Iterable[Requirement], installed: Installed) -> set[str]:
    """Names some packages and all that they need, by the metadata of those that are installed."""
    queue, seen = list(wanted), set[tuple[str, str]]()
    for each in queue:
        for extra in {"", *each.extras}:
            if (name_of(each), extra) not in seen:
                seen.add((name_of(each), extra))
                lines = found.requires if (found := installed.get(name_of(each))) else []
                queue += [needed for needed in map(as_requirement, lines) if needed and applies(needed.marker, extra)]
    return {name for name, _ in seen}
