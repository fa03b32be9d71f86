"""Checkouts as CI leaves them: private, partial, with LFS off, or owned by another user."""

import os
import shutil
import subprocess

import pytest

from tests.repos import MODEL_CONFIG
from tests.scripted import ScriptedRepo

pytestmark = pytest.mark.posix
needs_lfs = pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")


def checked_out(repo, server, **options):
    _, env = repo.pull_request()
    server.publish(repo, "models.git")
    return ScriptedRepo(server.check_out("models.git", "refs/pull/1/merge", **options).root), env | server.variables


def with_lfs(repo, keys):
    repo.git("lfs", "install", "--local")
    repo.git("lfs", "track", "*.bin")
    repo.config(f"benchmarks: {{net: {{model: out.onnx, {keys}}}}}").write(
        "export.sh", "grep -x '[0-9]*' w.bin > out.onnx"
    )
    return repo.write("w.bin", "100\n").write("data/huge.bin", "unused").branch().write("w.bin", "200\n")


@needs_lfs
@pytest.mark.parametrize("settings", [{}, {"lfs.fetchexclude": "*"}, {"lfs.fetchinclude": "data"}])
def test_both_builds_get_the_lfs_files_in_sources_and_no_others(scripted, git_server, settings):
    clone, env = checked_out(with_lfs(scripted, "build: sh export.sh, sources: [w.bin, export.sh]"), git_server)
    for key, value in settings.items():
        clone.git("config", key, value)
    run = clone.check(env=env)
    assert (run.status, sorted(git_server.downloads)) == (1, [b"100\n", b"200\n"]), run
    assert clone.git("status", "--porcelain") == "?? out.onnx" and not (clone.root / ".git/hooks/pre-push").exists()


@needs_lfs
def test_without_sources_a_changed_lfs_file_is_fetched_even_if_its_pointer_would_do(scripted, git_server):
    with_lfs(scripted, "build: sh lenient.sh").git("checkout", "--quiet", "main")
    scripted.write("lenient.sh", "sh export.sh || echo 1 > out.onnx").git("add", "lenient.sh")
    scripted.git("commit", "--quiet", "--message=lenient")
    scripted.git("checkout", "--quiet", "feature")
    clone, env = checked_out(scripted, git_server)
    assert (clone.check(env=env).status, sorted(git_server.downloads)) == (1, [b"100\n", b"200\n"])


def test_a_submodule_that_was_left_at_the_base_is_an_error(scripted, tmp_path):
    inner = ScriptedRepo.create(tmp_path / "inner")
    old = inner.write("net.onnx", "100").commit()
    scripted.git("submodule", "add", "--quiet", inner.root.as_uri(), "models")
    scripted.config("benchmarks: {net: {model: models/net.onnx}}").branch()
    ScriptedRepo(scripted.root / "models").write("net.onnx", "200").commit()
    scripted.commit()
    assert scripted.check().status == 1
    scripted.git("-C", "models", "checkout", "--quiet", old)
    assert "git submodule update" in scripted.check().result["errors"][0]


@needs_lfs
def test_a_build_that_fails_on_a_pointer_gets_what_the_lfs_settings_allow(scripted, git_server):
    clone, env = checked_out(with_lfs(scripted, "build: sh export.sh"), git_server)
    clone.git("config", "lfs.fetchexclude", "data")
    run = clone.check(env=env)
    assert (run.status, sorted(git_server.downloads)) == (1, [b"100\n", b"200\n"]), run


def test_a_sparse_clone_fetches_in_batches_and_still_sees_what_it_left_out(scripted, git_server):
    scripted.config("benchmarks: {net: {command: [run, code/times]}}").write("code/times", "100")
    for number in range(30):
        scripted.write(f"other/{number}.yaml", f"a: {number}").write(f"other/{number}.txt", f"{number}")
    scripted.write("requirements/ml.txt", "torch==2.1.0").branch().write("code/times", "200")
    scripted.run("update", "--reason", "wider", "--allow", "100%")
    clone, env = checked_out(scripted, git_server, sparse=["code"])
    run = clone.check(env=env)
    assert (run.status, run.case["verdict"], run.case["warnings"]) == (0, "accepted", []), run
    assert git_server.fetches < 12


def test_a_failed_fetch_is_an_error_and_never_a_broken_or_missing_file(scripted, git_server):
    scripted.config(MODEL_CONFIG + "    budgets: {latency: {max_drift: 10%}}").write("net.onnx", "100")
    for times in ("100", "104", "108"):
        scripted.write("net.onnx", times).run("update")
        scripted.commit()
    clone, env = checked_out(scripted.branch().write("net.onnx", "112"), git_server, sparse=["baselines"], depth=20)
    git_server.refuses_files = True
    run = clone.check(env=env)
    assert run.status == 2 and "could not be fetched" in run.out and "does not parse" not in run.err, run
    git_server.refuses_files = False
    assert clone.check(env=env).status == 1


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid(), reason="only root can give a folder away")
def test_root_trusts_the_jobs_workspace_alone(scripted, tmp_path):
    scripted.config("benchmarks: {net: {model: out.onnx, build: 'git show HEAD:net.onnx > out.onnx'}}")
    scripted.write("net.onnx", "100").branch().write("net.onnx", "200").commit()
    subprocess.run(["chown", "-R", "1001", scripted.root], check=True)
    assert scripted.check(env={"GITHUB_WORKSPACE": str(tmp_path)}).status == 1
    run = scripted.check(env={"GITHUB_WORKSPACE": str(tmp_path / "another")})
    assert run.status == 2 and "dubious ownership" in run.err and "inside a git checkout" not in run.err
