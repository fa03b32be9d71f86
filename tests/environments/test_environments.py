"""Which Python runs a side, what a lock gives it, and where its packages come from."""

import os
import signal
import sys
import venv
import zipfile
from pathlib import Path

import pytest
from perfgate.environments.install import Requirements, environment_python

from perfgate.environments.pins import runtime_pins
from perfgate.runtimes.onnxruntime import ONNXRUNTIME
from perfgate.system.job_python import job_python, python_with
from perfgate.system.scratch import Scratch, detached
from tests.onnx_models import stack
from tests.repos import run_cli

OLD, NEW = "python_full_version < '3.11'", "python_full_version >= '3.11'"
REGISTRY = 'source = { registry = "index" }'
LOCKS = {
    "uv, by Python": f"""
        [[package]]\nname = "onnxruntime"\nversion = "1.30.0"\n{REGISTRY}\nresolution-markers = ["{OLD}"]
        [[package]]\nname = "onnxruntime"\nversion = "1.21.1"\n{REGISTRY}\nresolution-markers = ["{NEW}"]""",
    "uv, by the way to it": f"""
        [[package]]\nname = "app"\nsource = {{ virtual = "." }}
        dependencies = [{{ name = "onnxruntime-gpu", marker = "os_name == 'x'" }}, {{ name = "onnxruntime" }}]
        [[package]]\nname = "onnxruntime"\nversion = "1.21.1"\n{REGISTRY}
        [[package]]\nname = "onnxruntime-gpu"\nversion = "1.20.0"\n{REGISTRY}""",
    "Poetry": f"""
        [[package]]\nname = "onnxruntime"\nversion = "1.30.0"\ngroups = ["main"]\nmarkers = {{ main = "{OLD}" }}
        [[package]]\nname = "onnxruntime"\nversion = "1.21.1"\nmarkers = "{NEW} and extra == 'cpu'" """,
    "PDM": f"""
        [[package]]\nname = "onnxruntime"\nversion = "1.30.0"\nmarker = "{OLD}"
        [[package]]\nname = "onnxruntime"\nversion = "1.21.1"\nmarker = "{NEW}" """,
}


@pytest.mark.parametrize("tool", LOCKS)
def test_a_lock_gives_the_one_version_for_this_python(tool):
    assert runtime_pins("any.lock", LOCKS[tool].encode(), ONNXRUNTIME) == ["onnxruntime==1.21.1"]


def test_poetrys_constraints_by_python():
    choices = '[{version = "1.19.2", python = "<3.10"}, {version = "1.21.1", python = "^3.10"}]'
    table = f"[tool.poetry.dependencies]\nonnxruntime = {choices}"
    assert runtime_pins("pyproject.toml", table.encode(), ONNXRUNTIME) == ["onnxruntime==1.21.1"]


def index_with(folder, **versions):
    for name, version in versions.items():
        (folder / name).mkdir(parents=True)
        wheel = f"{name}-{version}-py3-none-any.whl"
        with zipfile.ZipFile(folder / name / wheel, "w") as archive:
            info = f"{name}-{version}.dist-info"
            archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
            archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            archive.writestr(f"{info}/RECORD", "")
        (folder / name / "index.html").write_text(f'<a href="{wheel}">{wheel}</a>')
    return folder.as_uri()


def test_pips_index_and_its_way_with_extra_indexes_are_followed(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    main, extra = (
        index_with(tmp_path / "main", numpy="2.0", private="2.0"),
        index_with(tmp_path / "extra", private="1.0"),
    )
    (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {main}\n")
    for name, value in {"PIP_CONFIG_FILE": tmp_path / "pip.conf", "UV_OFFLINE": 1, "UV_NO_CONFIG": 1}.items():
        monkeypatch.setenv(name, str(value))
    (tmp_path / "r.txt").write_text(wanted := f"--extra-index-url {extra}\nprivate==2.0")
    with Scratch() as scratch:
        python = environment_python(Requirements({"r.txt": wanted}), lambda: tmp_path, scratch)
        assert list(Path(python).parent.parent.rglob("private-2.0.dist-info"))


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
    assert detached("win32") == {"creationflags": 0x200}
    with Scratch() as scratch:
        for _ in range(20_000):  # More than a pipe holds, so it has started to read.
            scratch.forget(0)
        scratch._janitor.send_signal(signal.SIGINT)
    assert not scratch.directory.exists()


def test_a_wheel_of_another_version_is_not_met_by_what_is_installed():
    for wanted, is_met in (("1.0.0", False), (job_python().version_of("numpy"), True)):
        requirements = Requirements({"r.txt": f"wheels/numpy-{wanted}-py3-none-any.whl"})
        assert requirements.is_met_by(job_python()) == is_met
