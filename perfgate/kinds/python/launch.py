"""Says how a worker imports a side's own Python code. Suites start their workers in the same way."""

from collections.abc import Sequence
from pathlib import Path

from perfgate.git.trees import Tree
from perfgate.kinds.kind import Installation
from perfgate.worker.contract import PythonSpec

COMPILE_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR", "NUMBA_CACHE_DIR")
POOL_SIZES = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR", "NUMBA", "RAYON")


def python_spec(installation: Installation, first_folders: Sequence[Path] = ()) -> PythonSpec:
    """Imports look in `first_folders`, the root and its src/, ahead of anything that is installed."""
    tree, record = installation.tree, installation.dependencies
    # A compiled package is whole only where its build installed it.
    folders = [*record.built_in.compiled_sites(), *first_folders, tree.root, tree.root / "src"]
    return PythonSpec(
        root=str(tree.root),
        site=str(record.built_in.site) if record.built_in.built_packages() else None,
        import_from=[str(folder) for folder in dict.fromkeys(folders) if folder.is_dir()],
        startup=str(record.runs_in.startup_script),
        bytecode=str(_compile_caches(tree) / "bytecode"),
        seed=installation.seed,
    )


def _compile_caches(tree: Tree) -> Path:
    return tree.scratch.once(("compile caches", tree), lambda: tree.new_directory("compiled"))


def worker_variables(threads: int, seed: int, tree: Tree) -> dict[str, str]:
    """Sets the size of thread pools, the hash seed, and compile caches that only this tree's processes share."""
    caches = _compile_caches(tree)
    sizes = (*(f"{library}_NUM_THREADS" for library in POOL_SIZES), "VECLIB_MAXIMUM_THREADS", "TF_NUM_INTRAOP_THREADS")
    pools = dict.fromkeys(sizes if threads else (), str(threads))
    return pools | {name: str(caches / name.lower()) for name in COMPILE_CACHES} | {"PYTHONHASHSEED": str(seed % 2**32)}
