"""Runs the project's own pytest, and times what its tests hand to the `benchmark` fixture."""

from __future__ import annotations

import sys
from importlib import import_module
from typing import TYPE_CHECKING

from ..contract import Hold, Outcome, WorkerError
from .workload import Measure, SuiteWorkload

if TYPE_CHECKING:
    from .pytest_plugin import Plugin


class Model(SuiteWorkload):
    """A pytest session that stays open, and runs one test when it is asked to."""

    _plugin: Plugin | None = None

    def _collect(self, files: list[str] | None, hold: Hold) -> None:
        try:
            import_module("pytest")
        except ModuleNotFoundError as error:
            raise WorkerError(f"{error}. Install pytest beside the project, for {sys.base_prefix}") from error
        from .pytest_plugin import Plugin

        self._plugin = Plugin(self._root, files, hold)
        self._plugin.run_pytest(self._words, f"{self._python['bytecode']}-pytest")

    def _run_case(self, name: str, measure: Measure, is_tryout: bool) -> Outcome:
        assert self._plugin
        return self._plugin.run_test(name, measure, is_tryout)

    def _tear_down(self) -> None:
        if self._plugin:
            self._plugin.tear_down()
