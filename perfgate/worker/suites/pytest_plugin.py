"""The plugin that takes over pytest's loop of tests, and supplies the `benchmark` fixture."""

from __future__ import annotations

import inspect
import io
import os
from collections import ChainMap
from contextlib import redirect_stderr, suppress
from enum import Enum
from functools import lru_cache, partial
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, Callable, Generator

import pytest

from ..contract import Entry, Listing, Outcome, Traits, WorkerError
from ..memory import KEPT_PEAKS, reset_peak, resident_and_peak
from ..python.compilers import forget_compiled_graphs
from ..python.own_files import is_own
from ..python.workload import PythonWorkload, note_failure
from ..usage import is_a_probe
from .names import entry_of, names_in, stable_labels
from .pytest_stand_ins import BenchmarkFixture, StandIns
from .workload import Measure, Target

FIXTURES = {"benchmark", "codspeed_benchmark"}
# A fixture with such a value holds nothing that one test could leave for the next.
STATELESS = (type, ModuleType, FunctionType, type(None), int, float, bytes, Enum)
LONGEST_REPORT = 3000
CALLS_OF_A_MARKED_TEST = 2  # CodSpeed warms such a test up with one call, and measures the next.
# What the project's own options may not do here: spread tests over processes, skip or shuffle them, or write reports.
OPTIONS = {
    **{"numprocesses": 0, "dist": "no", "distload": False, "tx": [], "looponfail": False},
    **{"benchmark_skip": False, "benchmark_disable": False, "collectonly": False, "usepdb": False, "xmlpath": None},
    **{"lf": False, "stepwise": False, "no_cov": True, "cov_source": [], "tbstyle": "short", "showlocals": False},
    **{"randomly_seed": 1, "randomly_reorganize": False, "random_order_enabled": False, "random_order_bucket": "none"},
    "maxfail": 0,
}


class Plugin:
    """Lists a session's benchmarks, and then runs the tests that the gate asks for."""

    def __init__(self, root: Path, files: list[str] | None, hold: Callable[[Listing], None]) -> None:
        self._root = root
        self._hold = hold
        self._files = None if files is None else {root / each for each in files}
        self._items: dict[str, Any] = {}
        self._not_run: list[str] = []
        self._stateless: dict[object, bool] = {}  # By shared fixture, once it has been set up.
        self._state = lru_cache(None)(self._state_of)
        self._reports: list[Any] = []
        self._errors: list[str] = []
        self._skipped_files: dict[str, str] = {}
        self._session: Any = None
        self._fixture: BenchmarkFixture | None = None

    def run_pytest(self, words: list[str], cache: str) -> None:
        """Returns only by raising the reason why there is nothing to run."""
        settings = f"cache_dir={cache}", "required_plugins=", "faulthandler_timeout=0"
        own = [f"-o{each}" for each in settings]
        if not is_a_probe():  # Which has explained any failed assertion. Rewriting them slows every start.
            own.append("--assert=plain")
        with redirect_stderr(io.StringIO()) as said:
            status = pytest.main([*own, *words], plugins=[StandIns(), self])
        details = "\n".join([*self._errors, said.getvalue()]).strip()[-LONGEST_REPORT:]
        raise WorkerError(f"pytest could not collect the suite, and ended with status {int(status)}\n{details}")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Generator[None, Any, None]:
        _override(early_config.known_args_namespace)  # Coverage starts this early.
        outcome = yield
        if outcome.excinfo:
            note_failure(outcome.excinfo[1])

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Generator[None, Any, None]:
        _override(config.option)
        yield

    def pytest_sessionstart(self, session: Any) -> None:
        # Its alarm would ring while the other side has its turn.
        if timeout := session.config.pluginmanager.get_plugin("timeout"):
            session.config.pluginmanager.unregister(timeout)

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        is_a_module = collection_path.suffix == ".py" and collection_path.name != "__init__.py"
        return True if self._files is not None and is_a_module and collection_path not in self._files else None

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self._errors.append(f"{report.nodeid}: {report.longreprtext}")
        elif report.skipped:
            self._skipped_files[report.nodeid] = _reason_to_skip(report)

    def pytest_exception_interact(self, call: Any) -> None:
        note_failure(call.excinfo.value)

    def pytest_internalerror(self, excrepr: object) -> None:
        self._errors.append(str(excrepr))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool:
        self._session = session
        items = {self._name_of(item): item for item in session.items if _is_a_benchmark(item)}
        self._items = dict(zip(stable_labels(items, self._root), items.values()))
        self._not_run = list(self._items)
        cases = {name: self._entry(name, item) for name, item in self._items.items()}
        self._hold(Listing(cases, self._skipped_files, errors=[error[-LONGEST_REPORT:] for error in self._errors]))
        return True

    def _name_of(self, item: Any) -> str:
        return f"{Path(os.path.relpath(item.path, self._root)).as_posix()}::{item.nodeid.partition('::')[2]}"

    def _entry(self, name: str, item: Any) -> Entry:
        file, _, test = name.partition("::")
        is_apart = all(fixture.scope in ("class", "module") for fixture in self._shared_by(item))
        return entry_of(item.function, test.partition("[")[2], item.cls)._replace(file=file, is_apart=is_apart)

    def _shared_by(self, item: Any) -> set[Any]:
        """Finds the project's own fixtures through which an earlier test may have left something for this one."""
        fixtures = (definitions[-1] for definitions in item._fixtureinfo.name2fixturedefs.values())
        lasting = (fixture for fixture in fixtures if fixture.scope != "function")
        return {fixture for fixture in lasting if is_own(inspect.getfile(inspect.unwrap(fixture.func)), self._root)}

    def _state_of(self, item: Any) -> set[object]:
        """Gives a test's shared fixtures, and the ids of the objects of its module or class that it names."""
        known = ChainMap(dict(vars(item.cls or object)), vars(item.module))
        values = (known.get(name) for name in names_in(getattr(inspect.unwrap(item.function), "__code__", None)))
        return {*self._shared_by(item), *(id(value) for value in values if not isinstance(value, (*STATELESS, str)))}

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, None]:
        outcome = yield
        is_stateless = not outcome.excinfo and isinstance(outcome.get_result(), STATELESS)
        self._stateless[fixturedef] = is_stateless and self._stateless.get(fixturedef, True)
        if fixturedef.scope != "function":
            KEPT_PEAKS.append(resident_and_peak()[1])

    def run_test(self, name: str, measure: Measure, after_all: bool) -> Outcome:
        """First makes one untimed run of each earlier test that shares state with it, or else of all."""
        if name not in self._items:
            return Outcome("absent")
        if name in self._not_run:
            for earlier in self._not_run[: self._not_run.index(name)]:
                shared = self._state(self._items[earlier]) & self._state(self._items[name])
                if after_all or not all(map(self._stateless.get, shared)):
                    self._not_run.remove(earlier)
                    self._run(self._items[earlier], None)
                    forget_compiled_graphs()
                    reset_peak()
            self._not_run.remove(name)
        outcome = self._run(self._items[name], measure)
        target = self._fixture and self._fixture.target
        if outcome.state != "failed" or not (target and target.traits.asked_calls):
            return outcome
        # Its checks may count the calls that it asked for. They are made once, in the probe.
        if not is_a_probe():
            return Outcome("ran")
        self.tear_down()  # A shared fixture may have counted the calls so far.
        return self._run(self._items[name], None)

    def _run(self, item: Any, measure: Measure | None) -> Outcome:
        self._reports = []
        self._fixture = BenchmarkFixture(item, measure)
        try:
            # The next test is not known, so what a test shares with others stays until one comes that does not.
            self._session._setupstate.teardown_exact(item)
            item.ihook.pytest_runtest_protocol(item=item, nextitem=item.parent)
        except (Exception, pytest.fail.Exception) as error:
            return Outcome("failed", PythonWorkload.describe(error))
        for report in (each for each in self._reports if each.failed):
            lines = report.longreprtext[-LONGEST_REPORT:].splitlines()
            cause = next((line[1:].strip() for line in lines if line.startswith("E ")), "")
            return Outcome("failed", "\n".join([cause, *lines]).strip())
        for report in (each for each in self._reports if each.skipped):
            return Outcome("skipped", _reason_to_skip(report))
        if not self._fixture.target:
            return Outcome("skipped", "the test does not call `benchmark`")
        return Outcome("ran")

    def pytest_runtest_logreport(self, report: Any) -> None:
        self._reports.append(report)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self, item: Any) -> Generator[None, Any, None]:
        """Times the whole of a test that has the mark and not the fixture."""
        if self._fixture and not _uses_the_fixture(item):
            call = item.runtest
            if type(item) is pytest.Function and not inspect.iscoroutinefunction(item.obj):
                call = partial(item.obj, **{name: item.funcargs[name] for name in item._fixtureinfo.argnames})
            target = Target(call, traits=Traits(asked_calls=CALLS_OF_A_MARKED_TEST))
            item.runtest = partial(self._fixture.measure, target)
        yield
        vars(item).pop("runtest", None)

    def tear_down(self) -> None:
        with suppress(Exception, pytest.fail.Exception):  # The timings stand without it.
            self._session._setupstate.teardown_exact(None)

    @pytest.fixture
    def benchmark(self) -> BenchmarkFixture | None:
        return self._fixture

    @pytest.fixture
    def codspeed_benchmark(self) -> BenchmarkFixture | None:
        return self._fixture

    @pytest.fixture
    def benchmark_weave(self, benchmark: BenchmarkFixture) -> Callable[..., None]:
        return benchmark.weave


def _override(options: Any) -> None:
    vars(options).update({name: value for name, value in OPTIONS.items() if hasattr(options, name)})


def _is_a_benchmark(item: Any) -> bool:
    is_marked = any(map(item.get_closest_marker, FIXTURES))
    return isinstance(item, pytest.Function) and (is_marked or _uses_the_fixture(item))


def _uses_the_fixture(item: Any) -> bool:
    """Whether a test or one of its fixtures takes it as an argument, or looks it up by name."""
    functions = [item.function, *(each[-1].func for each in item._fixtureinfo.name2fixturedefs.values())]
    codes = filter(None, (getattr(inspect.unwrap(each), "__code__", None) for each in functions))
    looked_up = (name for code in codes if "getfixturevalue" in code.co_names for name in code.co_consts)
    return not FIXTURES.isdisjoint((*item.fixturenames, *looked_up))


def _reason_to_skip(report: Any) -> str:
    if hasattr(report, "wasxfail"):
        return f"expected to fail: {report.wasxfail}".rstrip(": ")
    reason = str(report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr)
    return reason[len("Skipped: ") :] if reason.startswith("Skipped: ") else reason
