"""Sets up and runs the benchmarks of an asv suite."""

from __future__ import annotations

import hashlib
import inspect
import math
import os
import pickle
import sys
import tempfile
import textwrap
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Any, Callable, Iterator, Mapping

from ..contract import CaseSpec, Entry, Listing, Outcome, PythonSpec, Traits, WorkerError
from ..forking import can_fork_a_case, in_a_child
from ..python.calling import can_take
from ..python.own_files import import_spec
from .asv_discovery import AsvBenchmark, benchmarks_in, hooks, module_in, modules_in, setting
from .names import entry_of
from .program import bytecode_variables, output_of
from .workload import Call, Measure, SuiteWorkload, Target

MEASURES = {"time": "latency", "timeraw": "latency", "peakmem": "memory"}
DEFAULT_TIMEOUT_S = 60
CACHE = Path("cache.pickle")
ONE_CALL = {"number": 1, "repeat": 1, "warmup_time": 0}  # With these, asv times only the first call of a process.
# timeit reads its timer right before and right after the statement. This one tells the worker, and waits for it.
RAW_TIMER = """
import os, sys, timeit
orders, news = os.dup(0), os.dup(1)
os.dup2(2, 1)
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
def timer():
    os.write(news, b".")
    return len(os.read(orders, 1))
timeit.timeit(sys.argv[1], sys.argv[2], timer, int(sys.argv[3]))
"""


class AsvSuite(SuiteWorkload):
    """An asv suite, imported as the package that its folder is."""

    def collect(self, files: list[str] | None, hold: Callable[[Listing], None]) -> None:
        project, of_the_config, of_the_suite = self._spec["words"]
        folder = self._root / of_the_suite
        os.environ.update(ASV="true", ASV_CONF_DIR=str(self._root / of_the_config), ASV_PROJECT=project)
        os.environ.update(ASV_ENV_DIR=sys.prefix, ASV_ENV_NAME="perfgate", ASV_ENV_TYPE="existing")
        os.environ.update(ASV_BUILD_DIR=str(self._root))
        # With its parent on the path, sources would hide a package that was built.
        import_spec(PathFinder.find_spec(folder.name, [str(folder.parent)]))
        names = [folder.name] if files is None else [module_in(folder, self._root / file) for file in files]
        self._benchmarks: dict[str, AsvBenchmark] = {}
        errors = []
        while names:
            try:
                module = import_module(names.pop(0))
                self._benchmarks.update({found.name: found for found in benchmarks_in(module, self._root)})
                names[:0] = modules_in(module) if files is None else []
            except (Exception, SystemExit) as error:
                errors.append(self.describe(error))
        cases = {name: self._entry(found) for name, found in self._benchmarks.items()}
        hold(Listing(cases, errors=errors, folder=of_the_suite))

    def _entry(self, benchmark: AsvBenchmark) -> Entry:
        function = getattr(benchmark.owner or benchmark.module, benchmark.attribute)
        setups = hooks([function, benchmark.module], "setup")
        file = Path(os.path.relpath(benchmark.module.__file__ or ".", self._root)).as_posix()
        entry = entry_of(function, benchmark.name.partition("(")[2], benchmark.owner, setups)
        if benchmark.type not in MEASURES:
            return entry._replace(measures=[], units=[benchmark.unit()], file=file)
        return entry._replace(measures=[MEASURES[benchmark.type]], file=file)

    def _run_case(self, case: CaseSpec, measure: Measure) -> Outcome:
        """As asv does, it runs a case in a process of its own, and its `setup_cache` in another."""
        if (benchmark := self._benchmarks.get(case["name"])) is None:
            return Outcome("absent")
        run = partial(_outcome_of, partial(self._set_up_and_measure, benchmark, measure))
        return in_a_child(run) if can_fork_a_case() and not case["is_alone"] else run()._replace(is_spent=True)

    def _set_up_and_measure(self, benchmark: AsvBenchmark, measure: Measure, stack: ExitStack) -> Outcome:
        sources = benchmark.sources()
        if benchmark.parameters in setting(sources, "skip_params", []) or getattr(sources[0], "skip_benchmark", False):
            return Outcome("skipped", "it is marked to be skipped")
        setups = hooks(sources, "setup")[::-1]
        teardowns = hooks(sources, "teardown")
        setup_cache = setting(sources, "setup_cache")
        folder = self._folder_for(setup_cache, stack)
        stack.callback(os.chdir, self._root)
        os.chdir(folder)
        if setup_cache and not CACHE.exists():
            made = in_a_child(partial(_outcome_of, lambda _: _fill_the_cache(setup_cache, setups)))
            if made.state != "ran":
                return made
        cached = pickle.loads(CACHE.read_bytes()) if CACHE.exists() else None
        arguments = benchmark.parameters if cached is None else (cached, *benchmark.parameters)
        try:
            _call_each(setups, arguments)
        except NotImplementedError as error:
            return Outcome("skipped", str(error) or "its setup is not implemented")
        stack.callback(_call_each, teardowns, arguments)
        call = partial(sources[0], *arguments)
        first = iter([True])
        timeout_s = float(setting(sources, "timeout", DEFAULT_TIMEOUT_S))

        def set_up_again() -> Call:
            if not next(first, False):
                _call_each([*teardowns, *setups], arguments)
            return call

        if benchmark.type not in MEASURES:
            traits = Traits(is_single_use=True, unit=benchmark.unit())
            result = measure(Target(call, traits=traits, timeout_s=timeout_s))
            value = import_module("pympler.asizeof").asizeof(result) if benchmark.type == "mem" else float(result)
            return Outcome("skipped", "it returns NaN") if math.isnan(value) else Outcome("ran", value=value)
        if benchmark.type == "peakmem":
            measure(Target(call, traits=Traits(is_single_use=True), timeout_s=timeout_s))
        elif benchmark.type == "timeraw":
            number = int(setting(sources, "number", 1)) or 1
            start = stack.enter_context(_raw_timer(call, number, setting(sources, "env", {}), self._python))
            traits = Traits(runs_in_children=True, calls_in_one=number)
            measure(Target(call, start, traits))
        else:
            prepare = set_up_again if setups or teardowns else None
            traits = Traits(is_single_use=all(setting(sources, name) == value for name, value in ONE_CALL.items()))
            measure(Target(call, prepare, traits, pauses_the_collector=True, timeout_s=timeout_s))
        return Outcome("ran")

    def _folder_for(self, setup_cache: Any, stack: ExitStack) -> str:
        """Gives a case a new working folder, or else the one in which its `setup_cache` runs once for this side."""
        if setup_cache is None:
            return stack.enter_context(tempfile.TemporaryDirectory())
        key = hashlib.sha256(f"{setup_cache.__module__}:{setup_cache.__qualname__}".encode()).hexdigest()[:16]
        folder = Path(f"{self._python['bytecode']}-asv") / key
        folder.mkdir(parents=True, exist_ok=True)
        return str(folder)


def _outcome_of(work: Callable[[ExitStack], Outcome]) -> Outcome:
    try:
        with ExitStack() as stack:
            return work(stack)
    except (Exception, SystemExit) as error:
        if any(each.__name__ == "SkipNotImplemented" for each in type(error).__mro__):
            return Outcome("skipped", str(error))
        return Outcome("failed", AsvSuite.describe(error))


def _fill_the_cache(setup_cache: Any, setups: list[Any]) -> Outcome:
    try:
        _call_each([setup for setup in setups if can_take(setup) and not inspect.ismethod(setup)], ())
        CACHE.write_bytes(pickle.dumps(setup_cache()))
    except NotImplementedError as error:
        return Outcome("skipped", str(error) or "its setup_cache is not implemented")
    return Outcome("ran")


def _call_each(functions: list[Any], arguments: tuple[Any, ...]) -> None:
    for function in functions:
        function(*arguments)


@contextmanager
def _raw_timer(call: Call, number: int, env: Mapping[str, object], python: PythonSpec) -> Iterator[Callable[[], Call]]:
    """Gives a function that readies a new interpreter, untimed, and returns the call which runs a `timeraw_`'s code."""
    variables = bytecode_variables(python["bytecode"])
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, (variables.get("PYTHONPATH"), *python["import_from"])))
    variables.update({str(name): str(value) for name, value in env.items()})

    def run_to_the_timer(process: Popen[bytes], order: bytes) -> None:
        assert process.stdin and process.stdout
        if order:
            os.write(process.stdin.fileno(), order)
        if not process.stdout.read(1):
            raise WorkerError(f"its code failed{output_of(log)}")

    def start() -> Call:
        interpreter.close()
        code = call()
        statement, setup = map(textwrap.dedent, code if isinstance(code, tuple) else (code, ""))
        words = [sys.executable, "-c", RAW_TIMER, statement, setup, str(number)]
        process = Popen(words, 0, stdin=PIPE, stdout=PIPE, stderr=log, env=variables)
        interpreter.callback(process.communicate)
        run_to_the_timer(process, b"")
        return partial(run_to_the_timer, process, b".")

    with tempfile.TemporaryFile() as log, ExitStack() as interpreter:
        yield start
