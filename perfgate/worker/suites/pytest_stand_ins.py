"""Stands in for pytest-benchmark and pytest-codspeed, so that a suite's options, hooks and imports need neither."""

from __future__ import annotations

import sys
from importlib.util import find_spec, spec_from_loader
from types import SimpleNamespace
from typing import Any

import pytest

from ..python.own_files import import_spec
from .pytest_fixture import BenchmarkFixture

PLUGINS = ("benchmark", "codspeed", "pytest_benchmark.plugin", "pytest_codspeed.plugin")
FLAGS = "skip disable enable only disable-gc autosave save-data verbose quiet"
OPTIONS = {
    "benchmark": "timer save json compare-fail cprofile cprofile-loops cprofile-top time-unit storage sort group-by "
    "columns name precision confidence warmup compare cprofile-dump netrc histogram",
    "codspeed": "mode warmup-time max-time max-rounds",
}
NUMBERS = {"min-time": 5e-6, "max-time": 1.0, "min-rounds": 5, "calibration-precision": 10, "warmup-iterations": 10**5}
MODULES = {"pytest_benchmark": ("fixture", "plugin"), "pytest_codspeed": ("plugin",)}


class StandIns:
    """A pytest plugin. Making it gives each of the two packages a module if it is not installed."""

    def __init__(self) -> None:
        for package in (each for each in MODULES if find_spec(each) is None):
            for name in (package, *(f"{package}.{each}" for each in MODULES[package])):
                module = import_spec(spec_from_loader(name, None, is_package=name == package))
                vars(module)["BenchmarkFixture"] = BenchmarkFixture
                vars(sys.modules[package])[name.rpartition(".")[2]] = module

    def pytest_addhooks(self, pluginmanager: Any) -> None:
        for name in PLUGINS:  # pytest does not load a plugin whose name is taken, and a conftest may ask for it.
            pluginmanager.register(object(), name)
        # A conftest may implement their hooks, and pytest would refuse those, as nothing declares them.
        pluginmanager.check_pending = lambda: None

    def pytest_addoption(self, parser: Any) -> None:
        parser.addoption("--codspeed", action="store_true")
        for flag in FLAGS.split():
            parser.addoption(f"--benchmark-{flag}", action="store_true")
        for option in (f"--{plugin}-{name}" for plugin, names in OPTIONS.items() for name in names.split()):
            parser.addoption(option, nargs="?")
        for name, default in NUMBERS.items():
            parser.addoption(f"--benchmark-{name}", type=type(default), default=default)

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: Any) -> None:
        options = {name.replace("-", "_"): config.getoption(f"--benchmark-{name}") for name in NUMBERS}
        config._benchmarksession = SimpleNamespace(benchmarks=[], options=options, disabled=False, skip=False)
        for mark in ("benchmark", "codspeed_benchmark"):
            config.addinivalue_line("markers", f"{mark}: the test is a benchmark")
