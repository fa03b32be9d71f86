"""perfgate as users get it: built, installed into a new environment, and run outside the checkout."""

import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from perfgate.system.job_python import ACTIVE_ENVIRONMENT
from tests.onnx_models import stack
from tests.ort_profiles import profile_text
from tests.repos import PROJECT, Repo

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


@pytest.mark.posix
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_as_a_tool_it_runs_a_benchmark_in_the_projects_environment_which_lacks_numpy(tmp_path, repo, source):
    origin = Repo.create(tmp_path / "origin")
    copy_the_package(origin)
    succeed(find_uv_bin(), "build", "--wheel", "--out-dir", tmp_path, origin.root, cwd=tmp_path)
    wanted = next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{origin.root.as_uri()}"
    inactive = ["env", *(f"--unset={name}" for name in ACTIVE_ENVIRONMENT)]
    folders = f"UV_TOOL_DIR={tmp_path}/tools", f"UV_TOOL_BIN_DIR={tmp_path}/bin"
    succeed(*inactive, *folders, find_uv_bin(), "tool", "install", "--python", sys.executable, wanted, cwd=tmp_path)
    succeed(find_uv_bin(), "venv", "--python", sys.executable, ".venv", cwd=repo.root)
    (next(repo.root.glob(".venv/lib/*/site-packages")) / "only_here.py").write_text("from time import sleep")
    bench = "import only_here\ndef setup():\n    return lambda: only_here.sleep(%s) or ['a', [1.5, 2.5]]"
    repo.write("bench.py", bench % 0.01).commit()
    repo.write("bench.py", bench % 0.001)
    check = tmp_path / "bin/perfgate", "check", "bench.py:setup", "--faster", "20%", "--time-limit", "1ms"
    assert "Outputs are equal" in succeed(*inactive, *check, cwd=repo.root)


def copy_the_package(repo):
    shutil.copytree(PROJECT / "perfgate", repo.root / "perfgate", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(PROJECT / name, repo.root)
    repo.commit()


def test_pip_installs_it_from_git(tmp_path, repo):
    copy_the_package(repo)
    scripts = new_environment(tmp_path)
    pip = (sys.executable, "-m", "pip", "--python", "venv", "install", "--quiet", "--no-compile")
    url = repo.root.as_uri().replace("file://", "file://localhost")  # Older pips want a host.
    succeed(*pip, "--no-deps", f"perfgate @ git+{url}", cwd=tmp_path)
    # uv is far quicker at adding what the installed package declares.
    succeed(find_uv_bin(), "pip", "install", "--python", "venv", "perfgate[onnx]", cwd=tmp_path)
    assert "The gate caught it" in succeed(scripts / "perfgate", "demo", cwd=tmp_path)
