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
NETWORK = """\
# The PyTorch code that the model stands for, in outline.

class Attention(Module):
    def __init__(self):
        self.q, self.k, self.v = (Linear(128, 128) for _ in range(3))

    def forward(self, x):
        scores = self.q(x) @ self.k(x).t()
        p = scores.softmax(-1)
        return p @ self.v(x)

class Block(Module):
    def __init__(self):
        self.attn, self.up, self.down = Attention(), Linear(128, 512), Linear(512, 128)

    def forward(self, x):
        x = x + self.attn(x)
        return x + self.down(self.up(x).tanh())
"""
SLOWER_NETWORK = NETWORK.replace("scores.softmax(-1)", "scores.double().softmax(-1).float()")
STORY = """\
A scratch repository holds a small transformer on main: an ONNX model, and an outline of its source.
On a branch, one line takes the attention's softmax in float64.

$ perfgate check --baseline main
"""


def set_up(folder: Path) -> None:
    try:
        from perfgate.demo.exporter import export
    except ModuleNotFoundError as error:
        raise PerfgateError(f"the demo needs {error.name}. Install perfgate with its extra, perfgate[onnx]") from error
    # The user's own git settings could ask for a signature or run hooks.
    env = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}

    def git(*arguments: str) -> None:
        Repository(folder).output("-c", "user.name=perfgate", "-c", "user.email=", *arguments, env=env)

    def commit(source: str, message: str) -> None:
        (folder / "src/net.py").write_text(source)
        (folder / "encoder.onnx").write_bytes(export(source).SerializeToString())
        git("add", "--all")
        git("commit", "--message", message)

    (folder / "src").mkdir()
    (folder / "perfgate.yaml").write_text(CONFIG)
    git("init", "--initial-branch=main")
    commit(NETWORK, "Add the encoder")
    git("checkout", "-b", "softmax")
    commit(SLOWER_NETWORK, "Take the softmax in float64")
