"""Says how a worker imports a side's own Python code. Suites start their workers in the same way."""

from collections.abc import Sequence
from pathlib import Path

from perfgate.config.case import Case
from perfgate.config.serving import labels_of
from perfgate.kinds.installation import Installation
from perfgate.run.side import Load, Side, WorkerLaunch
from perfgate.worker.contract import PythonSpec

COMPILE_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR", "NUMBA_CACHE_DIR")
POOLS = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR", "NUMBA", "RAYON")
POOL_SIZES = (*(f"{library}_NUM_THREADS" for library in POOLS), "VECLIB_MAXIMUM_THREADS", "TF_NUM_INTRAOP_THREADS")


def python_spec(installation: Installation, first_folders: Sequence[Path] = ()) -> PythonSpec:
    """Has imports look in `first_folders`, the root and its src/, ahead of anything that is installed."""
    root = installation.tree.root
    built_in = installation.built_in
    # A compiled package is whole only where its build installed it.
    folders = [*built_in.compiled_sites(), *first_folders, root, root / "src"]
    return PythonSpec(
        root=str(root),
        site=str(built_in.site) if built_in.built_packages() else None,
        import_from=[str(folder) for folder in dict.fromkeys(folders) if folder.is_dir()],
        bytecode=str(installation.view.folders.compiled / "bytecode"),
        seed=installation.seed,
    )


def worker_variables(threads: int, installation: Installation) -> dict[str, str]:
    """Sets the size of thread pools, the hash seed, and compile caches that only this tree's processes share."""
    variables = dict.fromkeys(POOL_SIZES if threads else (), str(threads))
    variables |= {name: str(installation.view.folders.compiled / name.lower()) for name in COMPILE_CACHES}
    return variables | {"PYTHONHASHSEED": str(installation.seed % 2**32)}


def python_side(case: Case, installation: Installation, launch: WorkerLaunch, fingerprint: str | None = None) -> Side:
    variables = worker_variables(case.benchmark.threads, installation)
    folders = tuple(folder for folder in installation.view.runtime_folders("torch") if folder.exists())
    return installation.side(case, launch, variables, fingerprint=fingerprint, runtime_folders=folders)


def load_of(case: Case) -> Load:
    return Load(
        clients=int(case.load.get("clients", 0)),
        rate=case.load.get("rate", 0.0),
        items=case.stated_items,
        tolerates_failures=case.benchmark.budgets.errors.max is not None,
        labels=labels_of(case.benchmark.request),
    )
