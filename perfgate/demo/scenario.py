"""A scratch repository whose branch holds a real regression."""

import os
from pathlib import Path

from perfgate.errors import PerfgateError
from perfgate.git.repository import Repository

CONFIG = """\
benchmarks:
  encoder:
    model: encoder.onnx
"""
STORY = """\
A scratch repository holds a model of 40 layers on main.
On a branch, a careless export leaves four of its activations in float64.

$ perfgate check --baseline main
"""


def set_up(folder: Path) -> None:
    try:
        from perfgate.demo.models import layer_stack
    except ModuleNotFoundError as error:
        raise PerfgateError(f"the demo needs {error.name}. Install perfgate with its extra, perfgate[onnx]") from error
    # The user's own git settings could ask for a signature or run hooks.
    env = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}

    def git(*arguments: str) -> None:
        Repository(folder).output("-c", "user.name=perfgate", "-c", "user.email=", *arguments, env=env)

    (folder / "perfgate.yaml").write_text(CONFIG)
    (folder / "encoder.onnx").write_bytes(layer_stack().SerializeToString())
    git("init", "--initial-branch=main")
    git("add", "--all")
    git("commit", "--message=Add the encoder")
    git("checkout", "-b", "export")
    (folder / "encoder.onnx").write_bytes(layer_stack(in_double=4).SerializeToString())
    git("commit", "--all", "--message=Export the encoder again")
