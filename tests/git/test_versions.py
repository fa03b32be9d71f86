"""The oldest git that is supported, and the newest kind of repository."""

import os
import shutil

import pytest

from tests.git.test_private import checked_out
from tests.repos import MODEL_CONFIG


def with_git(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} does not name a folder with that git")
    return {"PATH": f"{os.environ[variable]}{os.pathsep}{os.environ['PATH']}"}


def slower_after_a_build_that_asks_git(repo):
    repo.config(f"{MODEL_CONFIG}    build: git show HEAD:time > net.onnx").write(".gitignore", "net.onnx")
    return repo.write("time", "100").branch().write("time", "200")


def test_the_oldest_git_fetches_a_private_base_and_checks_it_out(scripted, git_server):
    clone, env = checked_out(slower_after_a_build_that_asks_git(scripted), git_server)
    run = clone.check(env=env | with_git("PERFGATE_TEST_OLD_GIT"))
    assert run.status == 1 and git_server.fetches, run


def test_the_bases_checkout_has_a_head_under_reftable(scripted, monkeypatch):
    for name, value in (with_git("PERFGATE_TEST_NEW_GIT") | {"GIT_DEFAULT_REF_FORMAT": "reftable"}).items():
        monkeypatch.setenv(name, value)
    repo = scripted.create(scripted.root.with_name("reftable"))
    slower_after_a_build_that_asks_git(repo).commit()
    assert (repo.root / ".git/reftable").is_dir() and repo.check().status == 1


@pytest.mark.posix
def test_an_older_git_is_refused_with_the_version_that_is_needed(scripted, tmp_path):
    script = f'#!/bin/sh\n[ "$1" = version ] && exec echo git version 2.20.1\nexec {shutil.which("git")} "$@"'
    (tmp_path / "git").write_text(script)
    (tmp_path / "git").chmod(0o700)
    run = scripted.config(MODEL_CONFIG).branch().check(env={"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"})
    assert run.status == 2 and "needs git 2.25 or later, and this is 2.20" in run.err, run
