"""With `requirements`, each side has the packages that it lists, and only the differences are installed."""

import os
import ssl
import subprocess
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest
import trustme

from perfgate.environments import venvs
from tests.jobs import timed_by, times
from tests.loopback_server import LoopbackServer
from tests.repos import Repo

pytestmark = pytest.mark.posix
USES_BOTH = "import big, lib; print(lib.TIME)"
APP = '[project]\nname = "app"\nversion = "1"\n'
LOCKED = '[[package]]\nname = "big"\nversion = "1"\n[[package]]\nname = "lib"\nversion = "{}"'


def bumped(repo, path, text, code=USES_BOTH, versions=(1, 5)):
    timed_by(repo, code, f"requirements: {path}").write(path, text.format(versions[0])).branch()
    return repo.write(path, text.format(versions[1]))


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("requirements.txt", "big\nlib=={}"),
        ("pyproject.toml", '[project]\ndependencies = ["big"]\n[dependency-groups]\nbench = ["lib=={}"]'),
        ("poetry.lock", LOCKED),
    ],
)
def test_a_bump_is_measured_and_named_without_installing_what_the_job_has(scripted, job, path, text):
    before = job.install("big", 1).install("lib", 5).publish("lib", 1, requires=["big"]).files()  # No index has `big`.
    run = bumped(scripted, path, text).check()
    assert times(run) == [1000, 5000] and "lib: 1 → 5" in run.out and job.files() == before


def test_a_raised_limit_gets_the_newest_release_though_the_jobs_fits(scripted, job):
    job.install("big", 1).install("lib", 1).publish("lib", 1, 5)
    assert times(bumped(scripted, "requirements.txt", "lib<{}", versions=(2, 6)).check()) == [1000, 5000]


@pytest.mark.slow
def test_a_commit_of_a_git_source_is_installed_and_named(scripted, job, tmp_path):
    source = Repo.create(tmp_path / "lib").write(
        "setup.py", "import setuptools; setuptools.setup(name='lib', version='1')"
    )
    backend = "import subprocess\ndef build_wheel(folder, *_, **__):\n"
    backend += f"    subprocess.run([{job.python!r}, '-I', 'setup.py', 'bdist_wheel', '-d', folder], check=True)\n"
    backend += "    return 'lib-1-py3-none-any.whl'"
    source.write("pyproject.toml", '[build-system]\nrequires = []\nbuild-backend = "own"\nbackend-path = ["tools"]')
    commits = [source.write("tools/own.py", backend).write("lib.py", f"TIME = {t}").commit() for t in (1000, 5000)]
    lock = f'[[package]]\nname = "lib"\nversion = "1"\nsource.git = "{source.root.as_uri()}?branch=main#{{}}"'
    run = bumped(scripted, "uv.lock", lock, "import lib; print(lib.TIME)", commits).check()
    assert times(run) == [1000, 5000] and f"lib: 1 ({commits[0][:7]}) → 1 ({commits[1][:7]})" in run.out


def test_a_package_that_the_change_adds_is_absent_at_the_base_unless_it_needs_it(scripted, job):
    job.install("lib", 5).install("big", 1)
    optional = "from importlib.util import find_spec; print(5000 if find_spec('lib') else 1000)"
    run = bumped(scripted, "requirements.txt", "{}", optional, ("", "lib")).check()
    assert times(run) == [1000, 5000] and "lib: absent → 5" in run.out
    scripted.commit()
    scripted.git("checkout", "main")
    scripted.write("make.py", USES_BOTH).branch("declares").write("requirements.txt", "lib")
    assert scripted.check().case["checks"][0]["reason"] == "within_budget"


def test_a_locks_own_index_and_pips_way_with_extra_indexes_are_followed(scripted, job, tmp_path):
    job.install("big", 1).publish("lib", 1, index=tmp_path / "other").publish("lib", 5)
    extra = (tmp_path / "other").as_uri()
    (tmp_path / "pip.conf").write_text(f"[global]\nextra-index-url = {extra}\n")
    env = {"PIP_CONFIG_FILE": str(tmp_path / "pip.conf")}
    assert times(bumped(scripted, "requirements.txt", "lib=={}").check(env=env)) == [1000, 5000]
    scripted.commit()
    scripted.git("checkout", "main")
    lock = f'{LOCKED}\n[package.source]\ntype = "legacy"\nurl = "{extra}"'
    timed_by(scripted, USES_BOTH, "requirements: poetry.lock").write("poetry.lock", lock.format(1)).branch("locked")
    assert times(scripted.write("poetry.lock", lock.format(5)).check()) == [1000, 5000]


def test_an_index_is_reached_with_pips_authority_and_client_certificate(scripted, job, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    authority.issue_cert("client.invalid").private_key_and_cert_chain_pem.write_to_path(tmp_path / "client.pem")
    server = LoopbackServer(partial(SimpleHTTPRequestHandler, directory=job.index))
    server.socket = context.wrap_socket(server.socket, server_side=True)
    job.install("big", 1).install("lib", 5).publish("lib", 1)
    env = {"PIP_INDEX_URL": server.url.replace("http", "https"), "PIP_CLIENT_CERT": str(tmp_path / "client.pem")}
    with server:
        bumped(scripted, "requirements.txt", "lib=={}")
        assert "certificate" in scripted.check(env=env | {"UV_HTTP_RETRIES": "0"}).case["error"]
        assert times(scripted.check(env=env | {"REQUESTS_CA_BUNDLE": str(tmp_path / "authority.pem")})) == [1000, 5000]


def test_a_new_pin_of_a_dependencys_dependency_leaves_the_base_the_newest(scripted, job):
    job.install("big", 1, requires=["lib"]).install("lib", 1).publish("lib", 1, 5)
    run = bumped(scripted, "requirements.txt", "big\n{}", "import lib; print(6000 - lib.TIME)", ("", "lib==1")).check()
    assert times(run) == [1000, 5000]


def test_a_projects_own_index_serves_any_package(scripted, job, tmp_path, monkeypatch):
    monkeypatch.delenv("UV_NO_CONFIG")
    job.install("big", 1).install("lib", 5).publish("lib", 1, index=tmp_path / "own")
    project = f'[project]\ndependencies = ["lib=={{}}"]\n[[tool.uv.index]]\nurl = "{(tmp_path / "own").as_uri()}"'
    assert times(bumped(scripted, "pyproject.toml", project).check()) == [1000, 5000]


BY_EXTRA = """
[project]
name = "app"
version = "1"
requires-python = ">=3.11"
optional-dependencies = {cpu = ["lib==VERSION"], gpu = ["lib==VERSION"]}
[tool.uv]
conflicts = [[{extra = "cpu"}, {extra = "gpu"}]]
sources.lib = [{index = "gpu", extra = "gpu"}, {index = "cpu", extra = "cpu"}]
index = [{name = "cpu", url = "CPU", explicit = true}, {name = "gpu", url = "GPU", explicit = true}]
"""


@pytest.mark.parametrize("path", ["pyproject.toml", "uv.lock", "pylock.toml"])
def test_a_package_comes_from_the_index_of_its_extra(scripted, job, tmp_path, monkeypatch, path):
    monkeypatch.delenv("UV_NO_CONFIG")
    job.install("lib", 5).publish("lib", 1, 5, index=tmp_path / "cpu")
    job.publish("lib", 1, 5, index=tmp_path / "gpu", time=9000)
    project = BY_EXTRA.replace("CPU", (tmp_path / "cpu").as_uri()).replace("GPU", (tmp_path / "gpu").as_uri())

    def pin(version):
        scripted.write("pyproject.toml", project.replace("VERSION", str(version)))
        subprocess.run(["uv", "export", "-q", "--extra=cpu", "--no-emit-project", "-opylock.toml"], cwd=scripted.root)
        return scripted

    extras = "" if path == "pylock.toml" else ", extras: [cpu]"
    timed_by(pin(1), "import lib; print(lib.TIME)", f"requirements: {path}{extras}").branch()
    assert times(pin(5).check()) == [1000, 5000]


@pytest.mark.slow
@pytest.mark.parametrize("path", ["pyproject.toml", "uv.lock"])
def test_committed_wheels_are_found_by_the_projects_links(scripted, job, monkeypatch, path):
    monkeypatch.delenv("UV_NO_CONFIG")
    job.install("lib", 5).publish("lib", 1, 5, index=scripted.root / "wheels")
    project = APP + 'dependencies = ["lib=={}"]\n[tool.uv]\nfind-links = ["wheels/lib"]'

    def pin(version):
        scripted.write("pyproject.toml", project.format(version))
        subprocess.run(["uv", "lock", "-q", "--no-index"], cwd=scripted.root, check=True)
        return scripted

    timed_by(pin(1), "import lib; print(lib.TIME)", f"requirements: {path}").branch()
    assert times(pin(5).check()) == [1000, 5000]


def test_a_lock_may_give_only_the_urls_of_wheels(scripted, job, tmp_path):
    job.install("big", 1).install("lib", 5).publish("lib", 1, 5, index=tmp_path / "files")
    wheel = f'{{{{url = "{(tmp_path / "files").as_uri()}/lib/lib-{{0}}-py3-none-any.whl", hashes = {{{{}}}}}}}}'
    lock = 'lock-version = "1.0"\ncreated-by = "pip"\n[[packages]]\nname = "lib"\nversion = "{0}"\n'
    lock += f"wheels = [{wheel}]"
    assert times(bumped(scripted, "pylock.toml", lock).check()) == [1000, 5000]


@pytest.mark.download
def test_a_project_gets_the_version_of_uv_that_it_requires(scripted):
    project = APP + 'dependencies = ["six=={}"]\n[tool.uv]\nrequired-version = "0.10.0"'
    code = "import six; print(1000 if six.__version__ == '1.15.0' else 5000)"
    assert times(bumped(scripted, "pyproject.toml", project, code, ("1.15.0", "1.16.0")).check()) == [1000, 5000]


@pytest.mark.slow
def test_a_cached_package_that_has_lost_a_file_is_installed_again(scripted, job, tmp_path):
    job.install("big", 1).install("lib", 5).publish("lib", 1)
    env = {"PERFGATE_CACHE": str(tmp_path / "cache")}
    bumped(scripted, "requirements.txt", "lib=={}").check(env=env)
    (module,) = tmp_path.glob("cache/*/lib/*/site-packages/lib/__init__.py")
    module.unlink()
    assert times(scripted.check(env=env)) == [1000, 5000]


def test_a_cache_that_cannot_be_written_to_is_named(scripted, job, tmp_path):
    job.install("big", 1).install("lib", 5).publish("lib", 1)
    (tmp_path / "a file").touch()
    run = bumped(scripted, "requirements.txt", "lib=={}").check(env={"PERFGATE_CACHE": str(tmp_path / "a file/cache")})
    assert run.status == 2 and "Set PERFGATE_CACHE" in run.case["error"]


def test_the_cache_drops_the_layers_that_were_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setenv("PERFGATE_CACHE", str(tmp_path))
    monkeypatch.setattr(venvs, "MAX_BYTES", 2500)

    def install(home):
        home.mkdir()
        (home / "weights").write_bytes(bytes(1000))

    for age, name in enumerate(("python-used", "python-unused")):
        os.utime(venvs.cached(name, install).home / "complete", (age, age))
    venvs.cached("python-used", install)
    venvs.cached("python-new", install)
    assert {each.parent.name for each in tmp_path.glob("*/weights")} == {"python-used", "python-new"}


def test_a_lock_that_does_not_parse_at_the_base_does_not_block_its_repair(scripted, job):
    job.install("big", 1).install("lib", 1)
    run = bumped(scripted, "poetry.lock", LOCKED.format(1) + "\n{}", versions=("<<<<<<<", "")).check()
    assert run.status == 0 and "The base's poetry.lock does not parse" in run.err


@pytest.mark.slow
def test_a_listed_project_is_installed_afresh_for_each_side(scripted, job):
    backend = (
        f"import os; os.system('{job.python} -I setup.py -q bdist_wheel -d ' + folder); return 'net-1-py3-none-any.whl'"
    )
    scripted.write("p/setup.py", "import setuptools; setuptools.setup(name='net', version='1', py_modules=['net'])")
    scripted.write("p/own.py", f"def build_wheel(folder, *_, **__): {backend}").write("r.txt", "./p")
    scripted.write("p/pyproject.toml", '[build-system]\nrequires = []\nbuild-backend = "own"\nbackend-path = ["."]')
    timed_by(scripted, "import net", "requirements: r.txt").write("p/net.py", "print(1000)").branch()
    assert [times(scripted.write("p/net.py", f"print({t})").check())[1] for t in (3000, 5000)] == [3000, 5000]


@pytest.mark.slow
def test_a_build_that_installs_one_version_on_both_sides_is_an_error(scripted, job):
    job.install("big", 1).install("lib", 5).publish("lib", 1, 5)
    code = "import os; os.system('uv pip install --quiet lib && python -c \"import lib; print(9)\"')"
    assert "The build installs its own version" in bumped(scripted, "poetry.lock", LOCKED, code).check().case["error"]


def test_uv_sync_leaves_the_jobs_environment_in_the_checkout_alone(scripted, job, monkeypatch):
    job.install("lib", 1).site.parents[2].rename(scripted.root / ".venv")
    monkeypatch.setenv("PERFGATE_PYTHON", str(scripted.root / ".venv/bin/python"))
    scripted.config("benchmarks: {net: {model: net.onnx, build: uv sync && .venv/bin/python make.py > net.onnx}}")
    scripted.write("pyproject.toml", '[project]\nname = "app"\nversion = "1"').write(
        ".gitignore", ".venv\n*.onnx\n*.lock"
    )
    run = scripted.write("make.py", "print(1000)").branch().write("make.py", "print(5000)").check()
    assert times(run) == [1000, 5000] and list(scripted.root.glob(".venv/lib/*/site-packages/lib"))


def test_packages_that_were_just_installed_for_both_sides_are_no_shared_export(live, job):
    job.publish("lib", 7)
    live.config("benchmarks: {net: {python: 'b.py:setup', requirements: r.txt, time_limit: 0.1s}}").write(
        "r.txt", "lib"
    )
    assert not live.write("b.py", "import lib\ndef setup(): return lambda: lib.TIME").branch().gate().cases[0].error


TRACED = "from importlib.util import find_spec; print(5000 if find_spec('big') else 1000)"


def test_an_extra_that_a_change_adds_to_a_dependency_is_absent_at_the_base(scripted, job):
    job.install("lib", 1, requires=["big; extra == 'trace'"]).install("big", 1)
    assert times(bumped(scripted, "requirements.txt", "lib{}", TRACED, ("", "[trace]")).check()) == [1000, 5000]


def test_a_committed_wheel_that_is_rebuilt_at_the_same_version_is_installed_for_each_side(scripted, job):
    job.install("lib", 1).publish("lib", 1, index=scripted.root / "wheels")
    timed_by(scripted, "import lib; print(lib.TIME)", "requirements: r.txt").write(
        "r.txt", "-f wheels/lib\nlib==1"
    ).branch()
    job.publish("lib", 1, index=scripted.root / "wheels", time=5000)
    assert times(scripted.check()) == [1000, 5000]


def test_a_lock_that_overrides_a_dependencys_limit_is_installed(scripted, job):
    job.install("big", 1, requires=["lib<2"]).install("lib", 5).publish("lib", 1, 3)
    scripted.write("pyproject.toml", APP + 'dependencies = ["big"]\n[tool.pdm.resolution.overrides]\nlib = ">=1"')
    assert times(bumped(scripted, "pdm.lock", LOCKED, versions=(3, 5)).check()) == [3000, 5000]
