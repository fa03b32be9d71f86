"""`python:` names a function that sets a benchmark up in a worker, and returns another that makes one run.

Suites and servers set their workers up in the same way.
"""

import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from perfgate.config.case import Case
from perfgate.config.kinds import split_function
from perfgate.config.schema import Benchmark
from perfgate.config.serving import labels_of
from perfgate.git.trees import Tree
from perfgate.kinds.installation import Installation
from perfgate.kinds.kind import Kind
from perfgate.run.side import Load, Side, WorkerLaunch
from perfgate.runtimes import LITERT
from perfgate.runtimes.onnxruntime import ONNXRUNTIME
from perfgate.runtimes.runtime import Runtime
from perfgate.worker.contract import CaseSpec, PythonSpec, Spec
from perfgate.workspace.hashes import fingerprint
from perfgate.workspace.inputs import Inputs

PYTHON = Runtime(
    name="python",
    worker="python.benchmark:PythonBenchmark",
    module="",
    extra="onnx",
    packages=("torch", "jax", "jaxlib", "tensorflow", "transformers", *ONNXRUNTIME.packages, *LITERT.packages),
)
BENCHMARKS_FOLDER = re.compile(r"(^|/)(bench[^/]*|perf|performance|tests?)(/|$)")
COMPILE_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR", "NUMBA_CACHE_DIR")
POOLS = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR", "NUMBA", "RAYON")
POOL_SIZES = (*(f"{library}_NUM_THREADS" for library in POOLS), "VECLIB_MAXIMUM_THREADS", "TF_NUM_INTRAOP_THREADS")


class Python(Kind):
    measured_by = "a Python worker"
    runs_against_any_base = True
    reads_only_its_sources = True
    shows_what_it_runs = True
    runs_any_code = True

    def inputs(self, benchmark: Benchmark) -> Inputs:
        place = split_function(benchmark.python or "")[0]
        return Inputs(benchmark, script=place if place.endswith(".py") else None)

    def runtime(self, benchmark: Benchmark) -> Runtime:
        return PYTHON

    def scripts(self, benchmark: Benchmark, tree: Tree) -> list[str]:
        place = split_function(benchmark.python or "")[0]
        stem = place.replace(".", "/")
        as_module = [f"{folder}{stem}{end}" for folder in ("", "src/") for end in (".py", "/__init__.py")]
        return list(filter(tree.find, [place] if place.endswith(".py") else as_module))[:1]

    def to_lend(self, benchmark: Benchmark, head: Tree) -> list[str]:
        """In a folder of benchmarks, new files are its helpers. Anywhere else they may be the change itself."""
        scripts = self.scripts(benchmark, head)
        folders = tuple(f"{each}/" for each in map(posixpath.dirname, scripts) if BENCHMARKS_FOLDER.search(each))
        return [*scripts, *(path for path in head.listed() if path.startswith(folders))]

    def side(self, case: Case, installation: Installation) -> Side:
        benchmark = case.benchmark
        tree = installation.tree
        place, function = split_function(benchmark.python or "")
        path = next(iter(installation.scripts), None)
        is_file = place.endswith(".py")
        if is_file and not path:
            raise tree.missing(place)
        spec = Spec(runtime=PYTHON.name, worker=PYTHON.worker, extra=PYTHON.extra, threads=benchmark.threads)
        model = str(tree.root / path) if path else place
        spec |= Spec(model=model, module=None if is_file else place, function=function)
        spec["python"] = python_spec(installation, [(tree.root / place).parent] if is_file else [])
        optional = {*case.shared_dims, *(dim for dim in case.dims if dim == benchmark.items)}
        launch = WorkerLaunch(
            spec=spec,
            entry=CaseSpec(arguments=case.dims, optional=sorted(optional)),
            cores=benchmark.threads,
            may_spawn=True,
            forks=None if case.load else installation.forks,
            load=load_of(case) if case.load else None,
        )
        # The build's products are not known, so its command stands for them.
        made_from = benchmark.build, {**installation.sources.plain, **installation.scripts}
        hashed = fingerprint(benchmark, *made_from) if benchmark.sources else None
        return python_side(case, installation, launch, hashed)

    def batch(self, case: Case) -> object:
        return case.benchmark_name

    def prepares_early(self, benchmark: Benchmark) -> bool:
        """Returns false if it has a build, since a later build could overwrite its files and it would run twice."""
        return not benchmark.build


KIND = Python()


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
