"""`python:` names a function that sets a benchmark up in a worker, and returns another that makes one run."""

import posixpath
import re

from perfgate.config.case import Case
from perfgate.config.kinds import split_function
from perfgate.config.schema import Benchmark
from perfgate.git.trees import Tree
from perfgate.kinds.kind import Installation, Kind
from perfgate.kinds.python.launch import python_spec, worker_variables
from perfgate.options import RunOptions
from perfgate.run.sampler import Sampler
from perfgate.run.side import RefusedError, Side, WorkerLaunch
from perfgate.runtimes.lite import LITERT
from perfgate.runtimes.onnxruntime import ONNXRUNTIME
from perfgate.runtimes.runtime import Runtime
from perfgate.system.scratch import Scratch
from perfgate.worker.contract import SetupSpec, Spec
from perfgate.workspace.hashes import fingerprint
from perfgate.workspace.inputs import Inputs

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
    **dict.fromkeys(("run", "save_outputs", "uses", "inspect"), "running the benchmark"),
    "close": "tearing down the benchmark",
}
BENCHMARKS_FOLDER = re.compile(r"(^|/)(bench[^/]*|perf|performance|tests?)(/|$)")


class Python(Kind):
    measured_by = "a Python worker"
    runs_against_any_base = True
    absence_errors = (RefusedError,)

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
        benchmark, tree, record = case.benchmark, installation.tree, installation.dependencies
        place, function = split_function(benchmark.python or "")
        path, is_file = next(iter(record.scripts), None), place.endswith(".py")
        if is_file and not path:
            raise tree.missing(place)
        setup = SetupSpec(
            module=None if is_file else place,
            function=function,
            arguments=case.dims,
            optional=sorted({*case.shared_dims, *(each for each in case.dims if each == benchmark.items)}),
        )
        python = python_spec(installation, [(tree.root / place).parent] if is_file else [])
        spec = Spec(runtime=PYTHON.name, worker=PYTHON.worker, extra=PYTHON.extra, threads=benchmark.threads)
        spec |= Spec(model=str(tree.root / path) if path else place, python=python, setup=setup)
        # The build's products are not known, so its command stands for them.
        made_from = benchmark.build, {**record.sources.plain, **record.scripts}
        launch = WorkerLaunch(spec=spec, cores=benchmark.threads, activities=ACTIVITIES, may_spawn=True)
        if case.load:
            from perfgate.kinds.under_load import load_launch

            launch = load_launch(case, launch)
        return installation.side(
            case,
            launch,
            worker_variables(benchmark.threads, installation.seed, tree),
            fingerprint=fingerprint(benchmark, *made_from) if benchmark.sources else None,
            runtime_folders=tuple(each for each in installation.view.runtime_folders("torch") if each.exists()),
        )

    def sampler(self, options: RunOptions, scratch: Scratch) -> Sampler:
        from perfgate.kinds.python.sampler import PythonSampler

        return PythonSampler(options, scratch)

    def prepares_early(self, benchmark: Benchmark) -> bool:
        """With a build it does not, as a later build could overwrite the files, and it would be built twice."""
        return not benchmark.build


KIND = Python()
