import gc
import os
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from tests.boards import SSHD, serving_a_board
from tests.git_server import GitServer
from tests.github_stand_in import GitHubStandIn
from tests.jobs import Job
from tests.live import UNTIL_THE_LAST_TEST, LiveRepo, quickly
from tests.repos import Repo
from tests.scripted import ScriptedRepo

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")

CI_PREFIXES = ("CI_", "GITHUB_", "GH_", "ACTIONS_", "GITLAB_", "JENKINS_", "GIT_CONFIG")


def pytest_collection_finish():
    """What was imported never dies, so looking for cycles in it again and again is wasted."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("download") and os.environ.get("PERFGATE_TEST_DOWNLOADS") != "1":
        pytest.skip("needs a download; set PERFGATE_TEST_DOWNLOADS=1")
    if item.get_closest_marker("slow") and os.environ.get("PERFGATE_TEST_SLOW") != "1":
        pytest.skip("takes seconds; set PERFGATE_TEST_SLOW=1")
    if item.get_closest_marker("posix") and sys.platform == "win32":
        pytest.skip("needs POSIX signals, links or limits")


@pytest.fixture(scope="session", autouse=True)
def stand_in(tmp_path_factory):
    """Keeps every test away from the real CI system, the real GitHub and the user's git settings."""
    home = tmp_path_factory.mktemp("home")
    (home / "gitconfig").write_text(
        "[user]\nname = test\nemail = test@example.invalid\n[init]\ndefaultBranch = main\n"
        "[core]\nfsync = none\n[maintenance]\nauto = false\n"
        '[protocol "file"]\nallow = always\n'
    )
    with pytest.MonkeyPatch.context() as patch, GitHubStandIn() as server, UNTIL_THE_LAST_TEST:
        for name in [name for name in os.environ if name.startswith(CI_PREFIXES) or name == "CI"]:
            patch.delenv(name)
        patch.setenv("GITHUB_API_URL", server.url)
        patch.setenv("GIT_CONFIG_GLOBAL", str(home / "gitconfig"))
        patch.setenv("GIT_CONFIG_NOSYSTEM", "1")
        patch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # For the suites under test, which then start sooner.
        patch.setenv("PERFGATE_CACHE", str(home / "cache"))
        patch.setenv("PATH", os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
        yield server


@pytest.fixture
def github(stand_in):
    stand_in.reset()
    return stand_in


@pytest.fixture(scope="session")
def corpus():
    if not os.environ.get("PERFGATE_CORPUS"):
        pytest.skip("PERFGATE_CORPUS does not name a corpus of real traces")
    return Path(os.environ["PERFGATE_CORPUS"])


@pytest.fixture(scope="session")
def junit_schema(corpus):
    import xmlschema

    return xmlschema.XMLSchema(corpus / "junit/junit-10.xsd")


@pytest.fixture
def repo(tmp_path):
    return Repo.create(tmp_path / "repo")


@pytest.fixture
def live(tmp_path):
    return LiveRepo.create(tmp_path / "repo")


@pytest.fixture
def quick():
    """For a test that calls the Python API itself."""
    with quickly():
        yield


@pytest.fixture
def scripted(tmp_path):
    return ScriptedRepo.create(tmp_path / "repo")


@pytest.fixture
def job(tmp_path, monkeypatch):
    return Job(tmp_path, monkeypatch)


@pytest.fixture
def git_server(tmp_path, monkeypatch):
    """An `ssh` that only fails stands in front of the real one."""
    (tmp_path / "no ssh").mkdir()
    (tmp_path / "no ssh/ssh").symlink_to(shutil.which("false"))
    monkeypatch.setenv("PATH", f"{tmp_path / 'no ssh'}{os.pathsep}{os.environ['PATH']}")
    for name in ("SSH_AUTH_SOCK", "GIT_SSH", "GIT_SSH_COMMAND"):
        monkeypatch.delenv(name, raising=False)
    with GitServer(tmp_path / "server") as server:
        yield server


@pytest.fixture
def board(tmp_path, monkeypatch):
    if not SSHD.exists():
        pytest.skip("needs OpenSSH's server")
    with serving_a_board(tmp_path / "board", monkeypatch) as served:
        yield served
