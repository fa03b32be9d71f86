"""Each side has its own temporary, cache and home folders. Only downloads are shared."""

import pytest

from tests.jobs import timed_by, times

pytestmark = pytest.mark.posix
CACHED = """
import os, pathlib, tempfile
path = pathlib.Path({place}, "exported")
path.parent.mkdir(exist_ok=True, parents=True)
path.exists() or path.write_text(open("time").read())
print(path.read_text())
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    (tmp_path / "home/.cache/data").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    return tmp_path / "home"


def slowed(repo, code):
    return timed_by(repo, code).write("time", "1000").branch().write("time", "5000")


@pytest.mark.parametrize(
    "place", ["tempfile.gettempdir()", "os.environ['XDG_CACHE_HOME']", "os.path.expanduser('~/.cache/data')"]
)
def test_what_one_side_caches_never_reaches_the_other(scripted, home, place):
    (home / ".cache/data/exported").write_text("5000")
    assert times(slowed(scripted, CACHED.format(place=place)).check()) == [1000, 5000]


@pytest.mark.parametrize(("folder", "config"), [("huggingface/hub", ""), ("torch/hub", ""), ("data", "data")])
def test_a_download_is_fetched_once_and_kept(scripted, home, folder, config):
    slowed(scripted, CACHED.format(place=f"os.path.expanduser('~/.cache/{folder}')"))
    scripted.config(f"{(scripted.root / 'perfgate.yaml').read_text()}\nshared_caches: [{config}]")
    assert scripted.check().case["mode"] == "identical" and (home / ".cache" / folder / "exported").exists()


def test_the_users_settings_are_still_found_and_the_home_gains_nothing(scripted, home):
    (home / ".token").write_text("0")
    code = "import os; os.system('cat ~/.token; mkdir ~/.app'); print(open('time').read())"
    assert times(slowed(scripted, code).check()) == [1000, 5000] and not (home / ".app").exists()


def test_a_model_that_is_built_in_the_home_is_found_in_the_sides_own(scripted, home):
    scripted.config(f"benchmarks: {{net: {{model: {home}/net.onnx, build: cp time ~/net.onnx}}}}")
    assert times(scripted.write("time", "1000").branch().write("time", "5000").check()) == [1000, 5000]


def test_a_missing_cache_names_the_setting_that_shares_it(scripted, home):
    (home / ".cache/data/weights").touch()
    code = "import os, sys; sys.tracebacklimit = 0; open(os.path.expanduser('~/.cache/data/weights'))"
    assert "`shared_caches`" in slowed(scripted, code).check().out
