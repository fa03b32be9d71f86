"""Which Python runs a side."""

import os
import signal
import sys
import venv

import pytest

from perfgate.system.job_python import job_python, python_with
from perfgate.system.scratch import Scratch
from tests.onnx_models import stack
from tests.repos import run_cli


@pytest.mark.posix
@pytest.mark.parametrize("mark", ["pipx_metadata.json", "uv-receipt.toml"])
def test_a_tools_own_environment_gives_way_to_the_python_on_the_path(tmp_path, monkeypatch, mark):
    venv.create(tmp_path / "job", symlinks=True)
    (next((tmp_path / "job").rglob("site-packages")) / "numpy.py").touch()
    (tmp_path / "onnxruntime").mkdir()
    (tmp_path / mark).touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}/job/bin{os.pathsep}{os.environ['PATH']}")
    assert job_python().path == sys.executable
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    assert (python_with("numpy").path, python_with("onnxruntime").path) == (
        f"{tmp_path}/job/bin/python",
        sys.executable,
    )


def test_a_runtime_that_fails_to_import_without_a_word_is_explained(tmp_path):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/onnxruntime.py").write_text("raise ImportError")
    (tmp_path / "net.onnx").write_bytes(stack().SerializeToString())
    run = run_cli("show", "net.onnx", cwd=tmp_path, env={"PYTHONPATH": str(tmp_path / "broken")})
    assert run.status == 2 and "cannot be imported" in run.err and "built for numpy" in run.err


@pytest.mark.posix
def test_ctrl_c_does_not_stop_the_janitor():
    with Scratch() as scratch:
        for _ in range(20_000):  # More than a pipe holds, so it has started to read.
            scratch.forget(0)
        scratch._janitor.send_signal(signal.SIGINT)
    assert not scratch.directory.exists()
