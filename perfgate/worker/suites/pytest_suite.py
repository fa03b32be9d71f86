"""Runs the project's own pytest, and times what its tests hand to the `benchmark` fixture."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Callable

from ..contract import CaseSpec, Listing, Outcome, WorkerError
from ..python.workload import note_failure
from .workload import Measure, SuiteWorkload


class PytestSuite(SuiteWorkload):
    """A pytest session that stays open, and runs one test when it is asked to."""

    def collect(self, files: list[str] | None, hold: Callable[[Listing], None]) -> None:
        if not find_spec("pytest"):
            note_failure(ModuleNotFoundError(name="pytest"))
            raise WorkerError("No module named 'pytest'. Install pytest beside the project")
        from .pytest_plugin import Plugin

        self._plugin = Plugin(self._root, files, hold)
        self._plugin.run_pytest(self._spec["words"], f"{self._python['bytecode']}-pytest")

    def _run_case(self, case: CaseSpec, measure: Measure) -> Outcome:
        return self._plugin.run_test(case["name"], measure, case.get("after_all", False))

    def close(self) -> None:
        self._plugin.tear_down()
