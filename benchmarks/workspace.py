"""The models that the benchmarks use, and repositories that hold them."""

import subprocess
import sys
import time
from pathlib import Path

import onnx

from benchmarks.models import layer_stack

BIN = Path(sys.executable).parent


def git(folder: Path, *arguments: str) -> str:
    command = ["git", "-c", "user.name=benchmark", "-c", "user.email=", *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def timed(folder: Path, *command: str | Path) -> tuple[float, "subprocess.CompletedProcess[str]"]:
    started = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False, start_new_session=True)
    return time.perf_counter() - started, done


def model_bytes(name: str, variant: int = 0, size: tuple[int, int] | None = None) -> bytes:
    """`name` is a number of layers, or "minilm". Variants do the same work with other bytes and node names."""
    if name != "minilm":
        return bytes(
            layer_stack(
                int(name), *(size or ()), seed=variant, prefix="layer" + "x" * (variant % 17)
            ).SerializeToString()
        )
    from huggingface_hub import hf_hub_download

    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))
    for node in model.graph.node:
        node.name += "x" * (variant % 17)
    model.doc_string = str(variant)
    return bytes(model.SerializeToString())


def repository(folder: Path, files: dict[str, bytes]) -> Path:
    """With the files committed on main, and a branch checked out."""
    if not folder.exists():
        folder.mkdir(parents=True)
        for name, content in files.items():
            (folder / name).write_bytes(content)
        git(folder, "init", "--initial-branch=main")
        git(folder, "add", "--all")
        git(folder, "commit", "--message=base")
        git(folder, "checkout", "-b", "head")
    return folder
