"""Starts a worker's interpreter. This imports little, so that one can start while the gate is still importing."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping

import perfgate.worker
from perfgate.errors import PerfgateError
from perfgate.system.job_python import python_with
from perfgate.system.scratch import DETACHED, child_environment

# Imports the worker's folder under a name that no user's module has, and leaves the rest of perfgate out of reach.
BOOTSTRAP = """
import importlib.util, sys
sys.path[:] = filter(None, sys.path)
spec = importlib.util.spec_from_file_location("perfgate_worker", sys.argv[1])
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
importlib.import_module("perfgate_worker.serve").main()
"""
USUAL_WORKER = "onnxruntime"
# The shell's and the CI system's variables, which differ between the sides of almost every run.
UNREAD_AT_START = re.compile(r"(OLD)?PWD|PATH|_|(GITHUB|RUNNER|CI|GIT|WORKSPACE|BUILD|SYSTEM|BUILDKITE|CIRCLE)(_.*)?")

_started_early: dict[object, "subprocess.Popen[bytes]"] = {}


def worker_command(python: str) -> list[str]:
    return [python, "-X", "utf8", "-c", BOOTSTRAP, perfgate.worker.__file__]


def worker_environment(env: Mapping[str, str]) -> dict[str, str]:
    """numpy's own pool would spin on the cores that are being measured."""
    return {**env, "OPENBLAS_NUM_THREADS": "1"}


def may_fork() -> bool:
    return sys.platform == "linux" and os.environ.get("PERFGATE_FORK") != "0"


def start_up_of(python: str, worker: str, env: Mapping[str, str], cwd: object) -> object:
    """All that may decide what an interpreter holds once it has imported a runtime."""
    variables = {name: value for name, value in env.items() if not UNREAD_AT_START.fullmatch(name)}
    return python, worker, frozenset(variables.items()), str(cwd) if searches_its_folder(env) else None


def searches_its_folder(env: Mapping[str, str]) -> bool:
    """An empty entry in a search path means the working directory."""
    paths = filter(None, map(env.get, ("PYTHONPATH", "LD_LIBRARY_PATH", "LD_PRELOAD")))
    return any(not entry.startswith("/") for path in paths for entry in path.split(":"))


def start_early() -> None:
    """Guesses which interpreter the run will fork its workers from. One that is not used ends with its stdin."""
    try:
        python = python_with(USUAL_WORKER)
    except PerfgateError:  # The run itself reports it.
        return
    if may_fork() and not _started_early and python.has(USUAL_WORKER):
        env = child_environment()
        process = subprocess.Popen(
            worker_command(python.path),
            env=worker_environment(env),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            **DETACHED,
        )
        ask_to_preload(process, USUAL_WORKER)
        _started_early[start_up_of(python.path, USUAL_WORKER, env, os.getcwd())] = process  # noqa: PTH109


def take_early(start_up: object) -> "subprocess.Popen[bytes] | None":
    return _started_early.pop(start_up, None)


def ask_to_preload(process: "subprocess.Popen[bytes]", worker: str, **facts: object) -> None:
    assert process.stdin
    process.stdin.write(json.dumps({"do": "preload", "worker": worker, **facts}).encode() + b"\n")
    process.stdin.flush()
