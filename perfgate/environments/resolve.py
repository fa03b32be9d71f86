"""Works out how a side's packages must differ from the job's."""

import re
from collections.abc import Callable, Iterable, Sequence

from packaging.requirements import Requirement

from perfgate.environments.declared import applies, as_requirement, name_of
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
    own, job = sides[0], installed_in(usual.package_path)
    limits = [each for each in own.declared.constraints if name_of(each) in job]
    agree = all(each.digest == own.digest for each in sides)
    if (
        agree
        and not own.lacks_a_folder(job, tree)
        and all(is_met(each, job) for each in (*own.wanted(job, sides), *limits))
    ):
        return Packages(usual)
    python = job_python()
    job = installed_in(python.package_path)
    wanted, *others = (each.wanted(job, sides) for each in sides)
    names, also = set(map(name_of, wanted)), []
    if not own.declared.is_locked and any(OLD_ONNXRUNTIME.match(str(each)) for each in wanted):
        also.append("numpy<2")
    if "numpy" not in names and not python.has("numpy"):
        also.append("numpy")
    if runtime and runtime.module != "numpy" and not python.has(runtime.module) and names.isdisjoint(own.runtime):
        also.append(runtime.packages[0])
    own_limits, *limited = (
        [*pins, *side.declared.constraints] for side, pins in zip(sides, (wanted, *others), strict=True)
    )
    layer, upgraded = None, {name for other in limited for name in moved_ranges(other, own_limits)}
    if also or own.needs_the_tree or not own.declared.is_locked or not all(is_met(each, job) for each in wanted):
        announce()
        layer = Layer(python, own, wanted, also, upgraded).installed(tree)
    added, hidden = installed_in([layer.site] if layer else []), set[str]()
    if hides and any(name_of(each) not in names for other in others for each in other):
        elsewhere = set().union(*(_with_dependencies(other, job) for other in others))
        hidden = (elsewhere & job.keys()) - _with_dependencies(wanted, job | added) - ALWAYS_THERE
    if runtime and runtime.module != "numpy":
        hidden -= _with_dependencies(filter(None, map(as_requirement, runtime.packages)), job | added)
    contents = frozenset(
        (name, each.label, str(each.origin), each.local_origin and tree) for name, each in added.items()
    )
    return Packages(python, layer if added else None, frozenset(hidden), contents or None)


def _with_dependencies(wanted: Iterable[Requirement], installed: Installed) -> set[str]:
    """Names some packages and all that they need, by the metadata of those that are installed."""
    queue, seen = list(wanted), set[tuple[str, str]]()
    for each in queue:
        for extra in {"", *each.extras}:
            if (name_of(each), extra) not in seen:
                seen.add((name_of(each), extra))
                lines = found.requires if (found := installed.get(name_of(each))) else []
                queue += [needed for needed in map(as_requirement, lines) if needed and applies(needed.marker, [extra])]
    return {name for name, _ in seen}
