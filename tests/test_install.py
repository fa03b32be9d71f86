"""perfgate as users get it: built, installed into a new environment, and run outside the checkout."""

import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.onnx_models import stack
from tests.ort_profiles import profile_text
from tests.repos import PROJECT

pytestmark = pytest.mark.download


def run(*command, cwd):
    return subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, encoding="utf-8")


def succeed(*command, cwd):
    done = run(*command, cwd=cwd)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def new_environment(folder):
    succeed(find_uv_bin(), "venv", "--python", sys.executable, "venv", cwd=folder)
    return folder / "venv" / ("Scripts" if sys.platform == "win32" else "bin")


def test_the_wheel_reads_traces_alone_and_runs_the_demo_with_its_extra(tmp_path):
    succeed(find_uv_bin(), "build", "--wheel", "--out-dir", tmp_path, PROJECT, cwd=tmp_path)
    (wheel,), scripts = tmp_path.glob("*.whl"), new_environment(tmp_path)
    install = (find_uv_bin(), "pip", "install", "--python", "venv")
    succeed(*install, wheel, cwd=tmp_path)
    (tmp_path / "trace.json").write_text(profile_text([[("Conv", 5)]]))
    (tmp_path / "net.onnx").write_bytes(stack().SerializeToString())
    assert "Conv" in succeed(scripts / "perfgate", "show", "trace.json", cwd=tmp_path)
    for words in (["show", "net.onnx"], ["demo"]):
        done = run(scripts / "perfgate", *words, cwd=tmp_path)
        assert done.returncode == 2 and "perfgate[onnx]" in done.stderr

    succeed(*install, f"{wheel}[onnx]", cwd=tmp_path)
    assert "The gate caught it" in succeed(scripts / "perfgate", "demo", "--html", "report.html", cwd=tmp_path)
    assert "src/net.py:9 in blocks.*.attn" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="the oldest releases have no wheels for this Python")
def test_the_demo_runs_at_the_lowest_declared_versions(tmp_path):
    scripts = new_environment(tmp_path)
    lowest = ("--resolution", "lowest-direct", "--extra", "onnx", "--requirement", PROJECT / "pyproject.toml")
    succeed(find_uv_bin(), "pip", "install", "--python", "venv", *lowest, PROJECT, cwd=tmp_path)
    assert "src/net.py:9" in succeed(
        scripts / "perfgate", "demo", "--html", "report.html", "--junit", "j.xml", cwd=tmp_path
    )


def test_pip_installs_it_from_git(tmp_path, repo):
    shutil.copytree(PROJECT / "perfgate", repo.root / "perfgate", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(PROJECT / name, repo.root)
    repo.commit()
    scripts = new_environment(tmp_path)
    pip = (sys.executable, "-m", "pip", "--python", "venv", "install", "--quiet", "--no-compile")
    url = repo.root.as_uri().replace("file://", "file://localhost")  # Older pips want a host.
    succeed(*pip, "--no-deps", f"perfgate @ git+{url}", cwd=tmp_path)
    # uv is far quicker at adding what the installed package declares.
    succeed(find_uv_bin(), "pip", "install", "--python", "venv", "perfgate[onnx]", cwd=tmp_path)
    assert "The gate caught it" in succeed(scripts / "perfgate", "demo", cwd=tmp_path)
