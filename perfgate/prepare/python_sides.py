"""Makes a benchmark that is written in Python ready to run in one side's tree."""

import posixpath
import re
import shutil
from pathlib import Path

from perfgate.config.case import Case
from perfgate.errors import PerfgateError
from perfgate.git.trees import Tree
from perfgate.prepare.variables import REDIRECT
from perfgate.system.scratch import Scratch
from perfgate.worker.contract import PythonSpec

BENCHMARKS_FOLDER = re.compile(r"(^|/)(bench[^/]*|perf|performance|tests?)(/|$)")
POOL_SIZES = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR", "NUMBA", "RAYON")
COMPILE_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR", "NUMBA_CACHE_DIR")


def python_spec(case: Case, root: Path, file: Path | None, seed: int) -> PythonSpec:
    """Imports look beside the file, then in the root and in its src/, ahead of anything that is installed."""
    place, _, function = (case.benchmark.python or "").rpartition(":")
    is_file = place.endswith(".py")
    folders = [*([file.parent] if file and is_file else []), root, root / "src"]
    return PythonSpec(
        module=None if is_file else place,
        function=function,
        arguments=case.dims,
        optional=sorted({*case.shared_dims, *(each for each in case.dims if each == case.benchmark.items)}),
        root=str(root),
        import_from=[str(folder) for folder in dict.fromkeys(folders) if folder.is_dir()],
        redirect=str(REDIRECT / "sitecustomize.py"),
        seed=seed,
    )


def python_variables(threads: int, seed: int, tree_root: Path, scratch: Scratch) -> dict[str, str]:
    """Each tree has a compile cache of its own, which all of its processes share."""
    caches = scratch.once(("compile caches", tree_root), lambda: scratch.new_directory("compiled"))
    sizes = (*(f"{library}_NUM_THREADS" for library in POOL_SIZES), "VECLIB_MAXIMUM_THREADS", "TF_NUM_INTRAOP_THREADS")
    pools = dict.fromkeys(sizes if threads else (), str(threads))
    return pools | {name: str(caches / name.lower()) for name in COMPILE_CACHES} | {"PYTHONHASHSEED": str(seed % 2**32)}


def benchmark_file(named: str, tree: Tree, working_tree: Tree) -> str | None:
    """Its path in a tree. A tree that lacks it is given the head's, to run against its own code.

    None for a module that lies in neither, and so must be installed.
    """
    place = named.rpartition(":")[0]
    stem = place.replace(".", "/")
    as_module = [f"{folder}{stem}{end}" for folder in ("", "src/") for end in (".py", "/__init__.py")]
    paths, root = [place] if place.endswith(".py") else as_module, tree.whole()
    if own := next(filter(tree.find, paths), None):
        return own
    at_the_head = next(filter(working_tree.find, paths), None)
    if at_the_head is None or not (root / at_the_head).resolve().is_relative_to(root):
        if place.endswith(".py"):
            raise PerfgateError(f"there is no file {place}. Paths start at the repository's root")
        return None
    # In a folder of benchmarks, new files are its helpers. Anywhere else they may be the change itself.
    folder = posixpath.dirname(at_the_head)
    beside = working_tree.listed() if BENCHMARKS_FOLDER.search(folder) else []
    for path in {at_the_head, *(each for each in beside if each.startswith(f"{folder}/"))}:
        if (source := working_tree.find(path)) and not tree.find(path):
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, root / path)
    return at_the_head
