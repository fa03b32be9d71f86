"""Stands in for pytest-benchmark and pytest-codspeed, so that a suite's options, hooks and imports need neither."""

from __future__ import annotations

import sys
from importlib.util import find_spec, module_from_spec, spec_from_loader
from types import SimpleNamespace
from typing import Any

import pytest

from .pytest_fixture import BenchmarkFixture

PLUGINS = ("benchmark", "codspeed", "pytest_benchmark.plugin", "pytest_codspeed.plugin")
FLAGS = "skip disable enable only disable-gc autosave save-data verbose quiet"
OPTIONS = {
    "benchmark": "timer save json compare-fail cprofile cprofile-loops cprofile-top time-unit storage sort group-by "
    "columns name precision confidence",
    "codspeed": "mode warmup-time max-time max-rounds",
}
NUMBERS = {"min-time": 5e-6, "max-time": 1.0, "min-rounds": 5, "calibration-precision": 10, "warmup-iterations": 10**5}
OPTIONS_WITH_OPTIONAL_VALUES = "warmup compare cprofile-dump netrc histogram"
MODULES = {"pytest_benchmark": ("fixture", "plugin"), "pytest_codspeed": ("plugin",)}


class Hooks:
    """A conftest may implement these. pytest refuses an implementation of a hook that nothing declares."""

    def pytest_benchmark_generate_machine_info(self, config: Any) -> None: ...
    def pytest_benchmark_update_machine_info(self, config: Any, machine_info: Any) -> None: ...
    def pytest_benchmark_generate_commit_info(self, config: Any) -> None: ...
    def pytest_benchmark_update_commit_info(self, config: Any, commit_info: Any) -> None: ...
    def pytest_benchmark_group_stats(self, config: Any, benchmarks: Any, group_by: Any) -> None: ...
    def pytest_benchmark_update_json(self, config: Any, benchmarks: Any, output_json: Any) -> None: ...
    def pytest_benchmark_scale_unit(
        self, config: Any, unit: Any, benchmarks: Any, best: Any, worst: Any, sort: Any
    ) -> None: ...
    def pytest_benchmark_generate_json(
        self, config: Any, benchmarks: Any, include_data: Any, machine_info: Any, commit_info: Any
    ) -> None: ...
    def pytest_benchmark_compare_machine_info(
        self, config: Any, benchmarksession: Any, machine_info: Any, compared_benchmark: Any
    ) -> None: ...


class StandIns:
    """A pytest plugin. Making it gives each of the two packages a module if it is not installed."""

    def __init__(self) -> None:
        for package in (each for each in MODULES if find_spec(each) is None):
            for name in (package, *(f"{package}.{each}" for each in MODULES[package])):
                spec = spec_from_loader(name, None, is_package=name == package)
                assert spec
                module = sys.modules[name] = module_from_spec(spec)
                vars(module)["BenchmarkFixture"] = BenchmarkFixture
                vars(sys.modules[package])[name.rpartition(".")[2]] = module

    def pytest_addhooks(self, pluginmanager: Any) -> None:
        for name in PLUGINS:  # pytest does not load a plugin whose name is taken, and a conftest may ask for it.
            pluginmanager.register(object(), name)
        for name in (each for each in vars(Hooks) if each.startswith("pytest_")):
            pytest.hookspec(getattr(Hooks, name))
        pluginmanager.add_hookspecs(Hooks)

    def pytest_addoption(self, parser: Any) -> None:
        parser.addoption("--codspeed", action="store_true")
        for flag in FLAGS.split():
            parser.addoption(f"--benchmark-{flag}", action="store_true")
        for option in (f"--{plugin}-{name}" for plugin, names in OPTIONS.items() for name in names.split()):
            parser.addoption(option)
        for name, default in NUMBERS.items():
            parser.addoption(f"--benchmark-{name}", type=type(default), default=default)
        for name in OPTIONS_WITH_OPTIONAL_VALUES.split():
            parser.addoption(f"--benchmark-{name}", nargs="?")

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: Any) -> None:
        options = {name.replace("-", "_"): config.getoption(f"--benchmark-{name}") for name in NUMBERS}
        config._benchmarksession = SimpleNamespace(benchmarks=[], options=options, disabled=False, skip=False)
        for mark in ("benchmark", "codspeed_benchmark"):
            config.addinivalue_line("markers", f"{mark}: the test is a benchmark")
