"""Starts a worker's interpreter. This imports little, so that one can start while the gate is still importing."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from importlib.util import find_spec

import perfgate.worker
from perfgate.system.scratch import child_environment

# Imports the worker's folder under a name that no user's module has, and leaves the rest of perfgate out of reach.
BOOTSTRAP = """
import importlib.util, sys
sys.path[:] = filter(None, sys.path)
spec = importlib.util.spec_from_file_location("perfgate_worker", sys.argv[1])
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
importlib.import_module("perfgate_worker.serve").main()
"""
USUAL_WORKER = "onnxruntime"

_started_early: dict[object, "subprocess.Popen[bytes]"] = {}


def worker_command(python: str) -> list[str]:
    return [python, "-X", "utf8", "-c", BOOTSTRAP, perfgate.worker.__file__]


def worker_environment(env: Mapping[str, str]) -> dict[str, str]:
    """numpy's own pool would spin on the cores that are being measured."""
    return {**env, "OPENBLAS_NUM_THREADS": "1"}


def may_fork() -> bool:
    return sys.platform == "linux" and os.environ.get("PERFGATE_FORK") != "0"


def start_up_of(python: str, worker: str, env: Mapping[str, str], cwd: object) -> object:
    """All that decides what an interpreter holds once it has imported a runtime."""
    read_at_start = {name: value for name, value in env.items() if name.startswith(("PYTHON", "LD_"))}
    searched = (each for name in ("PYTHONPATH", "LD_LIBRARY_PATH") for each in env.get(name, "").split(os.pathsep))
    depends_on_cwd = any(each and not each.startswith("/") for each in searched)
    return python, worker, frozenset(read_at_start.items()), str(cwd) if depends_on_cwd else None


def start_early() -> None:
    """Guesses which interpreter the run will fork its workers from. One that is not used ends with its stdin."""
    if may_fork() and not _started_early and find_spec(USUAL_WORKER):
        env = child_environment()
        process = subprocess.Popen(
            worker_command(sys.executable),
            env=worker_environment(env),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        ask_to_preload(process, USUAL_WORKER)
        _started_early[start_up_of(sys.executable, USUAL_WORKER, env, os.getcwd())] = process  # noqa: PTH109


def take_early(start_up: object) -> "subprocess.Popen[bytes] | None":
    return _started_early.pop(start_up, None)


def ask_to_preload(process: "subprocess.Popen[bytes]", worker: str) -> None:
    assert process.stdin
    process.stdin.write(json.dumps({"do": "preload", "worker": worker}).encode() + b"\n")
    process.stdin.flush()
