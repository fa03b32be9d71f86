"""`python:` names a function that sets a benchmark up in a worker, and returns another that makes one run."""

import posixpath
import re
import shutil

from perfgate.config.case import Case
from perfgate.config.kinds import split_function
from perfgate.config.schema import Benchmark
from perfgate.git.trees import Tree
from perfgate.kinds.kind import Installation, Kind
from perfgate.kinds.python.launch import COMPILE_CACHES, PythonLaunch
from perfgate.normalize.sample import Role
from perfgate.options import RunOptions
from perfgate.run.sampler import Sampler
from perfgate.run.side import RefusedError, Side
from perfgate.runtimes.lite import LITERT
from perfgate.runtimes.onnxruntime import ONNXRUNTIME
from perfgate.runtimes.runtime import Runtime
from perfgate.system.scratch import Scratch
from perfgate.worker.contract import PythonSpec, Spec
from perfgate.workspace.hashes import fingerprint, source_paths, text_digest
from perfgate.workspace.inputs import Inputs
from perfgate.workspace.variables import REDIRECT

PYTHON = Runtime(
    name="python",
    worker="python.benchmark",
    module="numpy",
    extra="onnx",
    packages=("torch", "jax", "jaxlib", "tensorflow", "transformers", *ONNXRUNTIME.packages, *LITERT.packages),
)
ACTIVITIES = {
    "start": "starting the runtime",
    "load": "setting up the benchmark",
    **dict.fromkeys(("run", "save_outputs", "settle"), "running the benchmark"),
}
BENCHMARKS_FOLDER = re.compile(r"(^|/)(bench[^/]*|perf|performance|tests?)(/|$)")
POOL_SIZES = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR", "NUMBA", "RAYON")


class Python(Kind):
    measured_by = "a Python worker"
    runs_against_any_base = True
    absence_errors = (RefusedError,)

    def inputs(self, benchmark: Benchmark) -> Inputs:
        place = split_function(benchmark.python or "")[0]
        return Inputs(benchmark, script=place if place.endswith(".py") else None)

    def runtime(self, benchmark: Benchmark) -> Runtime:
        return PYTHON

    def side(self, case: Case, installation: Installation) -> Side:
        benchmark, view, tree = case.benchmark, installation.view, installation.tree
        place, function = split_function(benchmark.python or "")
        path, is_file = benchmark_file(place, tree, installation.head_tree), place.endswith(".py")
        # Imports look beside the file, then in the root and in its src/, ahead of anything that is installed.
        folders = [*([(tree.root / place).parent] if is_file else []), tree.root, tree.root / "src"]
        python = PythonSpec(
            module=None if is_file else place,
            function=function,
            arguments=case.dims,
            optional=sorted({*case.shared_dims, *(each for each in case.dims if each == benchmark.items)}),
            root=str(tree.root),
            import_from=[str(folder) for folder in dict.fromkeys(folders) if folder.is_dir()],
            redirect=str(REDIRECT / "sitecustomize.py"),
            seed=installation.seed,
        )
        spec = Spec(runtime=PYTHON.name, worker=PYTHON.worker, extra=PYTHON.extra, threads=benchmark.threads)
        spec |= Spec(model=str(tree.root / path) if path else place, python=python)
        sources = digests = None
        if benchmark.sources:
            sources = {*source_paths(benchmark.sources, tree, installation.role is Role.HEAD), *filter(None, [path])}
            digests = {each: text_digest(tree.file(each)) for each in sources}
        launch = PythonLaunch(
            spec=spec,
            cores=benchmark.threads,
            activities=ACTIVITIES,
            may_spawn=True,
            tracked=tree.tracked(),
            sources=sources,
        )
        return installation.side(
            case,
            launch,
            view.for_programs(installation.interpreter) | _variables(benchmark.threads, installation.seed, tree),
            # The build's products are not known, so its command stands for them.
            fingerprint=None if digests is None else fingerprint(benchmark, benchmark.build, digests),
            runtime_folders=tuple(each for each in view.runtime_folders("torch") if each.exists()),
        )

    def sampler(self, options: RunOptions, scratch: Scratch) -> Sampler:
        from perfgate.kinds.python.driver import PythonDriver
        from perfgate.run.workers import WorkerSampler

        return WorkerSampler(PythonDriver(options, scratch))

    def prepares_early(self, benchmark: Benchmark) -> bool:
        """With a build it does not, as a later build could overwrite the files, and it would be built twice."""
        return not benchmark.build


def _variables(threads: int, seed: int, tree: Tree) -> dict[str, str]:
    """Sets the size of thread pools, the hash seed, and compile caches that only this tree's processes share."""
    caches = tree.scratch.once(("compile caches", tree), lambda: tree.new_directory("compiled"))
    sizes = (*(f"{library}_NUM_THREADS" for library in POOL_SIZES), "VECLIB_MAXIMUM_THREADS", "TF_NUM_INTRAOP_THREADS")
    pools = dict.fromkeys(sizes if threads else (), str(threads))
    return pools | {name: str(caches / name.lower()) for name in COMPILE_CACHES} | {"PYTHONHASHSEED": str(seed % 2**32)}


def benchmark_file(place: str, tree: Tree, working_tree: Tree) -> str | None:
    """Finds a benchmark's file in a tree. A tree that lacks it is given the head's, to run against its own code.

    Gives None for a module that lies in neither, and so must be installed.
    """
    stem = place.replace(".", "/")
    as_module = [f"{folder}{stem}{end}" for folder in ("", "src/") for end in (".py", "/__init__.py")]
    paths, root = [place] if place.endswith(".py") else as_module, tree.whole()
    if own := next(filter(tree.find, paths), None):
        return own
    at_the_head = next(filter(working_tree.find, paths), None)
    if at_the_head is None or not (root / at_the_head).resolve().is_relative_to(root):
        if place.endswith(".py"):
            raise tree.missing(place)
        return None
    # In a folder of benchmarks, new files are its helpers. Anywhere else they may be the change itself.
    folder = posixpath.dirname(at_the_head)
    beside = working_tree.listed() if BENCHMARKS_FOLDER.search(folder) else []
    for path in {at_the_head, *(each for each in beside if each.startswith(f"{folder}/"))}:
        if (source := working_tree.find(path)) and not tree.find(path):
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, root / path)
    return at_the_head


KIND = Python()
