"""Makes a benchmark in a tree ready to run: its interpreter, its build and its files."""

import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from perfgate.config.load import Case
from perfgate.config.schema import Benchmark
from perfgate.errors import PerfgateError
from perfgate.git.trees import Tree
from perfgate.normalize.sample import Role
from perfgate.options import RunOptions
from perfgate.prepare.environments import Requirements
from perfgate.prepare.interpreters import Interpreters
from perfgate.prepare.recipe import fingerprint
from perfgate.run.side import Side, blaming
from perfgate.runtimes.onnxruntime import ONNXRUNTIME
from perfgate.system.scratch import Scratch, child_environment
from perfgate.worker.contract import Spec

BUILD_TIMEOUT_S = 3600
REDIRECT = Path(__file__).parent / "redirect"


def requirements_in(tree: Tree, benchmark: Benchmark, path: str | None) -> Requirements | None:
    runtime = benchmark.model_runtime if benchmark.model else ONNXRUNTIME
    return Requirements.read(path, tree.read, runtime) if path else None


def spec_for(benchmark: Benchmark, model: Path, library: Callable[[str], Path]) -> Spec:
    return Spec(
        runtime=benchmark.model_runtime.name,
        worker=benchmark.model_runtime.worker,
        extra=benchmark.model_runtime.extra,
        model=str(model),
        threads=benchmark.threads,
        providers=benchmark.provider_options,
        custom_ops=[str(library(path)) for path in benchmark.custom_ops],
        options=benchmark.options.model_dump(exclude_none=True),
        signature=benchmark.signature,
        library=str(library(benchmark.library)) if benchmark.library else None,
    )


class SideMaker:
    def __init__(self, working_root: Path, options: RunOptions, scratch: Scratch) -> None:
        self.working_root, self.scratch, self.progress = working_root, scratch, options.progress
        self._interpreters = Interpreters(options, scratch)
        self._builds: dict[tuple[Path, str, str], PerfgateError | None] = {}
        self._built_by: dict[Path, str] = {}

    def make(
        self,
        role: Role,
        tree: Tree,
        case: Case,
        wanted: Requirements | None = None,
        beside: Iterable[Requirements | None] = (),
    ) -> Side:
        """`wanted` holds this side's requirements, and `beside` those of the sides that it is compared with."""
        benchmark = case.benchmark
        with blaming(role):
            python = self._interpreters.choose(role, tree, wanted, beside)
            if benchmark.build:
                self._build(role, tree, benchmark, python.builds)
            if not benchmark.model:
                return Side(role, case, tree.whole(), python.runs, self._variables(tree, python.runs))
            return self._model_side(role, tree, case, python.runs)

    def _model_side(self, role: Role, tree: Tree, case: Case, python: str) -> Side:
        benchmark = case.benchmark
        assert benchmark.model

        def library(path: str) -> Path:
            return Path(path) if Path(path).is_absolute() and Path(path).is_file() else tree.file(path)

        files = tree.with_companions(benchmark.model, benchmark.model_runtime.companions)
        spec = spec_for(benchmark, files[0], library)
        files += [Path(path) for path in (*spec["custom_ops"], spec["library"]) if path]
        # A provider's options can name files, such as a compiler's settings.
        values = (value for _, options in spec["providers"] for value in options.values())
        files += [tree.file(value) for value in values if 0 < len(value) < 250 and tree.find(value)]
        inputs = {name: each.file for name, each in benchmark.inputs.items() if each.file}
        input_files = {name: tree.file(path) for name, path in inputs.items() if role is Role.HEAD or tree.find(path)}
        return Side(
            role, case, tree.root, python, child_environment(), spec, input_files, fingerprint(benchmark, files)
        )

    def _build(self, role: Role, tree: Tree, benchmark: Benchmark, python: str) -> None:
        """Once for all the benchmarks that share it, unless another build has since written the same model."""
        command, output = benchmark.build or "", tree.root / (benchmark.model or "")
        key = (tree.root, command, python)
        if key not in self._builds or self._built_by.get(output, command) != command:
            self.progress.step(f"building at the {role}: {command}")
            timeout = benchmark.timeout_s if benchmark.timeout else max(BUILD_TIMEOUT_S, benchmark.timeout_s)
            try:
                self.scratch.run(
                    f"the build `{command}`", command, tree.whole(), self._variables(tree, python), timeout
                )
                self._builds[key] = None
            except PerfgateError as error:
                self._builds[key] = error
        self._built_by[output] = command
        if failure := self._builds[key]:
            raise failure

    def _variables(self, tree: Tree, python: str) -> dict[str, str]:
        """`python` on the PATH is the side's own, and imports the side's own code."""
        variables = child_environment()
        search = [variables.get("PATH", os.defpath), str(Path(python).parent)]
        variables["PATH"] = os.pathsep.join(
            search if python == sys.executable and _has_active_environment() else search[::-1]
        )
        if tree.root != self.working_root:
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, (str(REDIRECT), variables.get("PYTHONPATH"))))
            variables |= {"PERFGATE_HEAD_TREE": str(self.working_root), "PERFGATE_OWN_TREE": str(tree.root)}
        return variables


def _has_active_environment() -> bool:
    """Whether the user has an environment of their own active, as beside a perfgate from pipx."""
    return any(name in os.environ for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "pythonLocation"))
