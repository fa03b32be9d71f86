"""Makes a benchmark in a tree ready to run: its interpreter, its build and its files."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from perfgate.baselines.model_files import external_data
from perfgate.config.load import Case
from perfgate.config.schema import Benchmark
from perfgate.errors import PerfgateError
from perfgate.git.trees import Tree
from perfgate.prepare.environments import Requirements, environment_python, interpreter
from perfgate.prepare.recipe import fingerprint
from perfgate.run.side import Side, blaming
from perfgate.system.scratch import Scratch, child_environment
from perfgate.worker.contract import Spec

BUILD_TIMEOUT_S = 3600
REDIRECT = Path(__file__).parent / "redirect"


def requirements_in(tree: Tree, benchmark: Benchmark, path: str | None) -> Requirements | None:
    runtime = benchmark.model_runtime if benchmark.model else "onnxruntime"
    return Requirements.read(path, tree.read, runtime) if path else None


def spec_for(benchmark: Benchmark, model: Path, library: Callable[[str], Path]) -> Spec:
    return Spec(
        runtime=benchmark.model_runtime,
        model=str(model),
        threads=benchmark.threads,
        providers=benchmark.provider_options,
        custom_ops=[str(library(path)) for path in benchmark.custom_ops],
        options=benchmark.options.model_dump(exclude_none=True),
        signature=benchmark.signature,
        library=str(library(benchmark.library)) if benchmark.library else None,
    )


class Workshop:
    def __init__(self, working_root: Path, scratch: Scratch, progress: Callable[[str], None]) -> None:
        self.working_root, self.scratch, self.progress = working_root, scratch, progress
        self._builds: dict[tuple[Path, str, str], PerfgateError | None] = {}
        self._built_by: dict[Path, str] = {}
        self._environments: dict[object, str] = {}

    def side(self, label: str, tree: Tree, case: Case, python: str | None, requirements: Requirements | None) -> Side:
        """`python` is the user's choice of interpreter. Without one, `requirements` gives an environment."""
        benchmark = case.benchmark
        with blaming(label):
            own = self._environment(label, tree, requirements) if requirements and not python else sys.executable
            chosen = interpreter(python) if python else own
            if benchmark.build:
                # An interpreter named on the command line may hold nothing but the runtime.
                self._build(label, tree, benchmark, own)
            if not benchmark.model:
                return Side(label, case, tree.whole(), chosen, self._variables(tree, chosen))
            return self._model_side(label, tree, case, chosen)

    def _model_side(self, label: str, tree: Tree, case: Case, python: str) -> Side:
        benchmark = case.benchmark
        assert benchmark.model

        def library(path: str) -> Path:
            return Path(path) if Path(path).is_absolute() and Path(path).is_file() else tree.file(path)

        files = tree.with_companions(benchmark.model, external_data)
        spec = spec_for(benchmark, files[0], library)
        files += [Path(path) for path in (*spec["custom_ops"], spec["library"]) if path]
        # A provider's options can name files, such as a compiler's settings.
        values = (value for _, options in spec["providers"] for value in options.values())
        files += [tree.file(value) for value in values if 0 < len(value) < 250 and tree.find(value)]
        inputs = {name: each.file for name, each in benchmark.inputs.items() if each.file}
        input_files = {name: tree.file(path) for name, path in inputs.items() if label == "head" or tree.find(path)}
        return Side(
            label, case, tree.root, python, child_environment(), spec, input_files, fingerprint(benchmark, files)
        )

    def _environment(self, label: str, tree: Tree, requirements: Requirements) -> str:
        key = (requirements.digest, requirements.needs_the_tree and tree.root)
        if key not in self._environments:
            self.progress(f"preparing the {label}'s environment")
            self._environments[key] = environment_python(requirements, tree.whole, self.scratch)
        return self._environments[key]

    def _build(self, label: str, tree: Tree, benchmark: Benchmark, python: str) -> None:
        """Once for all the benchmarks that share it, unless another build has since written the same model."""
        command, output = benchmark.build or "", tree.root / (benchmark.model or "")
        key = (tree.root, command, python)
        if key not in self._builds or self._built_by.get(output, command) != command:
            self.progress(f"building at the {label}: {command}")
            timeout = max(BUILD_TIMEOUT_S * (benchmark.timeout is None), benchmark.timeout_s)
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
