"""The workflows under a real engine."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.github.forge import tool_cache
from tests.repos import PROJECT

OWN_NETWORK = ["unshare", "--net", "--map-root-user"] if os.name == "posix" and os.geteuid() else ["unshare", "--net"]
longer = pytest.mark.skipif(not os.environ.get("PERFGATE_TEST_WORKFLOWS"), reason="set PERFGATE_TEST_WORKFLOWS=1")


@pytest.mark.download
@pytest.mark.parametrize(
    "scenario", ["fail_and_approve", *(pytest.param(each, marks=longer) for each in ("shards", "history", "recording"))]
)
def test_a_workflow(scenario, tmp_path):
    if missing := [name for name in ("act", "gitea", "git-lfs", "unshare", "ip") if not shutil.which(name)]:
        pytest.skip(f"needs {', '.join(missing)}")
    if subprocess.run([*OWN_NETWORK, "true"], capture_output=True).returncode:
        pytest.skip("may not make a network namespace")
    # No package can be fetched from inside, so the jobs find perfgate in the runner's tool cache.
    install = [Path(sys.executable).with_name("python"), "-c", "from perfgate.github.install import main; main('', '')"]
    folders = {"RUNNER_TOOL_CACHE": str(tool_cache(tmp_path)), "RUNNER_TEMP": str(tmp_path)}
    subprocess.run(install, env=os.environ | folders, check=True)
    command = [*OWN_NETWORK, sys.executable, "-m", "tests.github.scenarios", scenario, tmp_path]
    done = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
