"""`model:` names a file that a runtime loads in a worker, and runs on inputs that perfgate makes."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from perfgate.config.case import Case
from perfgate.config.schema import Benchmark, InputSpec
from perfgate.kinds.installation import Installation
from perfgate.kinds.kind import Kind
from perfgate.kinds.model.inputs.files import read_sample
from perfgate.normalize.sample import Role
from perfgate.options import RunOptions
from perfgate.run.channel import call
from perfgate.run.process import WorkerProcess
from perfgate.run.sampler import Sampler
from perfgate.run.side import Side, WorkerLaunch
from perfgate.runtimes.graph import Graph
from perfgate.runtimes.onnx_files import digest_apart_from
from perfgate.runtimes.runtime import Runtime
from perfgate.system.scratch import Scratch
from perfgate.worker.contract import Spec
from perfgate.worker.serve import Requests
from perfgate.workspace.hashes import file_digest, fingerprint
from perfgate.workspace.inputs import Inputs, input_paths, sample_paths


@dataclass(frozen=True, kw_only=True)
class ModelLaunch(WorkerLaunch):
    """A model's worker, with the settings and files from which its inputs are made."""

    case: Case  # This side's own settings, at the head's dimensions.
    input_files: Mapping[str, Path] = field(default_factory=dict)
    sample_files: tuple[Path, ...] = ()

    @property
    def graph(self) -> Graph:
        return self.case.benchmark.model_runtime.read_graph(Path(self.spec["model"]))

    def at(self, dims: Mapping[str, int]) -> "ModelLaunch":
        return replace(self, case=replace(self.case, dims=dict(dims)))


class Model(Kind):
    measured_by = "a runtime's worker"
    needs_a_probe = False

    def inputs(self, benchmark: Benchmark) -> Inputs:
        libraries = [*benchmark.custom_ops, *benchmark.plugin_libraries, *filter(None, [benchmark.library])]
        # A provider's options can name files, such as a compiler's settings.
        named = (*libraries, *input_paths(benchmark, lambda _: False), *(own for _, own in benchmark.provider_options))
        companions = benchmark.model_runtime.companions
        modules = [each for each in benchmark.plugins if each not in libraries]
        return Inputs(
            benchmark, benchmark.model, companions, libraries=libraries, modules=modules, needs_tree=any(named)
        )

    def runtime(self, benchmark: Benchmark) -> Runtime:
        return benchmark.model_runtime

    def variants(self, case: Case, side: Callable[[], Side]) -> list[Case]:
        """Adds a case for each boolean input that selects a branch, and that the user left open."""
        launch = side().launched_as(ModelLaunch)
        flags = launch.graph.branch_flags()
        if flags:
            sampled = {name for name, _, _ in read_sample(launch.sample_files, list(launch.graph.input_shapes))}
            flags = [name for name in flags if name not in sampled]
        left_open = (name for name in flags if not case.benchmark.inputs.get(name, InputSpec()).sets_values)
        return [case, *(replace(case, branch=name) for name in left_open)]

    def side(self, case: Case, installation: Installation) -> Side:
        benchmark = case.benchmark
        view = installation.view
        launch, files = _launch(case, installation)
        spec = launch.spec
        libraries = [Path(path) for path in (*spec["custom_ops"], *spec["plugin_libraries"], spec["library"]) if path]
        values = (value for _, options in benchmark.provider_options for value in options.values())
        named = (view.own_path(value) for value in values if 0 < len(value) < 250)
        settings_files = [view.tree.file(path) for path in named if view.tree.find(path)]
        # A build may install the runtime itself.
        site = installation.runs_in.site
        module = benchmark.model_runtime.module
        is_built = site and any((site / each).exists() for each in (module, *spec["plugin_modules"]))
        own_runtime = (site,) if site and is_built else ()
        digests = list(map(file_digest, [*files, *libraries, *settings_files]))
        content = None
        if installation.built and files[0].suffix == ".onnx":
            with suppress(ValueError, TypeError):
                content = fingerprint(benchmark, digest_apart_from(view.tree.root, files[0]), digests[1:])
        return installation.side(
            case,
            launch,
            {"OPENBLAS_NUM_THREADS": "1"},  # numpy's own pool would spin on the cores that are being measured.
            is_bare=not own_runtime,
            fingerprint=fingerprint(benchmark, digests),
            content=content,
            runtime_folders=view.runtime_folders(module) + own_runtime,
            size_bytes=sum(file.stat().st_size for file in files),
        )

    def sampler(self, options: RunOptions, scratch: Scratch) -> Sampler:
        from perfgate.kinds.model.sampler import ModelSampler

        return ModelSampler(options, scratch)

    def batch(self, case: Case) -> object:
        return case.benchmark.model, case.benchmark.build

    def prepares_early(self, benchmark: Benchmark) -> bool:
        return True

    def runtime_version(self, side: Side, scratch: Scratch) -> str:
        with WorkerProcess(side, scratch) as worker:
            return worker.ask(call(Requests.start, worker.launch.spec)).runtime


def _launch(case: Case, installation: Installation) -> tuple[ModelLaunch, list[Path]]:
    """Finds a side's files. Gives its launch, and the model with the files that it loads."""
    benchmark = case.benchmark
    view = installation.view
    tree = installation.tree
    runtime = benchmark.model_runtime
    is_head = installation.role is Role.HEAD

    def library(path: str) -> str:
        own = view.own_path(path)
        return path if Path(own).is_absolute() and Path(path).is_file() else str(tree.file(own))

    files = installation.built or tree.with_companions(view.own_path(benchmark.model or ""), runtime.companions)
    inputs = {name: view.own_path(each.file) for name, each in benchmark.inputs.items() if each.file}
    sample = sample_paths(benchmark.sample and view.own_path(benchmark.sample), tree.find)
    spec = Spec(
        runtime=runtime.name,
        worker=runtime.worker,
        extra=runtime.extra,
        model=str(files[0]),
        threads=benchmark.threads,
        providers=[(name, {k: view.remapped(v) for k, v in own.items()}) for name, own in benchmark.provider_options],
        plugin_modules=benchmark.plugin_modules,
        needed_modules=[each for each in benchmark.plugin_modules if each in benchmark.plugins],
        plugin_libraries=list(map(library, benchmark.plugin_libraries)),
        custom_ops=list(map(library, benchmark.custom_ops)),
        options=benchmark.options.model_dump(exclude_none=True),
        signature=benchmark.signature,
        library=benchmark.library and library(benchmark.library),
    )
    return ModelLaunch(
        spec=spec,
        cores=0 if benchmark.devices or benchmark.options.execution_mode == "parallel" else benchmark.threads,
        noun="model",
        forks=None if benchmark.devices else installation.forks,
        case=case,
        input_files={name: tree.file(path) for name, path in inputs.items() if is_head or tree.find(path)},
        sample_files=tuple(tree.file(path) for path in sample if is_head or tree.find(path)),
    ), files


KIND = Model()
