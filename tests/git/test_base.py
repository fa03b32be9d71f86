"""Finding and checking out the base, wherever CI leaves the repository."""

import shutil

import pytest

from perfgate.git.base import find_base
from perfgate.git.repository import FetchError, Repository
from perfgate.git.trees import CommitTree, WorkingTree
from perfgate.system.scratch import Scratch
from tests.onnx_models import stack
from tests.repos import MODEL_CONFIG, REPLAY_CONFIG, Repo


@pytest.fixture
def base_of(monkeypatch):
    def find(repo, env=None, ref="main"):
        for name, value in (env or {}).items():
            monkeypatch.setenv(name, value)
        return find_base(Repository(repo.root), ref)

    return find


@pytest.fixture
def diverged(repo):
    """main has moved on since the branch left it. Gives the fork point and main's tip."""
    repo.commit("root")
    fork = repo.commit("fork")
    tip = [repo.commit(f"later {n}") for n in range(3)][-1]
    repo.git("checkout", "--quiet", "-b", "feature", fork)
    repo.write("a", "a").commit("mine")
    return fork, tip


@pytest.fixture
def scratch():
    with Scratch() as opened:
        yield opened


def test_a_branch_behind_main_is_compared_with_where_it_left(repo, diverged, base_of):
    assert base_of(repo) == diverged[0]
    repo.git("checkout", "--quiet", "--detach")
    assert base_of(repo) == diverged[0]
    assert base_of(repo.shallow_clone("feature")) == diverged[0]


def test_a_stale_local_main_does_not_charge_the_branch_for_others_changes(repo, diverged, base_of):
    repo.git("remote", "add", "origin", repo.root)
    repo.git("update-ref", "refs/remotes/origin/main", diverged[1])
    repo.git("rebase", "--quiet", "main")
    repo.git("branch", "--force", "main", diverged[0])
    assert base_of(repo) == diverged[1]


@pytest.mark.parametrize("with_event", [True, False])
def test_a_merge_commit_at_depth_one_fetches_its_first_parent_alone(repo, diverged, base_of, with_event):
    clone, env = repo.pull_request()
    repo.git("--git-dir", repo.root.parent / "remote0.git", "update-ref", "refs/heads/main", diverged[0])
    assert base_of(clone, env if with_event else None) == diverged[1]
    assert clone.git("cat-file", "--batch-all-objects", "--batch-check=%(objecttype)").count("commit") == 2


def test_a_pull_requests_own_merge_commit_is_not_taken_for_githubs(repo, diverged, base_of):
    repo.git("merge", "--quiet", "--no-edit", "main")
    event = {"pull_request": {"head": {"sha": repo.git("rev-parse", "HEAD")}}}
    assert base_of(repo, repo.event("pull_request", event, GITHUB_BASE_REF="main")) == diverged[1]


def test_a_push_to_main_is_compared_with_the_commit_before_it(repo, diverged, base_of):
    clone = repo.shallow_clone("main")
    assert base_of(clone, clone.event("push", {"before": diverged[0]}, GITHUB_REF="refs/heads/main")) == diverged[0]
    first_push = clone.event("push", {"before": "0" * 40}, GITHUB_REF="refs/heads/main")
    assert base_of(clone, first_push) == repo.git("rev-parse", "main^")


def test_a_push_to_main_on_gitlab(repo, diverged, base_of):
    env = {"GITLAB_CI": "true", "CI_COMMIT_SHA": diverged[1], "CI_COMMIT_BRANCH": "main"}
    assert base_of(repo.shallow_clone("main"), env | {"CI_COMMIT_BEFORE_SHA": diverged[0]}) == diverged[0]


def test_a_merge_queue_is_compared_with_the_entry_ahead(repo, diverged, base_of):
    ahead = repo.git("rev-parse", "HEAD")
    repo.commit("queued")
    clone = repo.shallow_clone("feature")
    event = {"merge_group": {"base_sha": ahead, "base_ref": "refs/heads/main"}}
    assert base_of(clone, clone.event("merge_group", event)) == ahead


@pytest.mark.parametrize(("ref", "said"), [("mian", "Did you mean 'main'"), ("--upload-pack=x", "not a git ref")])
def test_a_wrong_ref_is_an_error_and_reports_are_still_written(repo, ref, said):
    repo.config(REPLAY_CONFIG).timings(100).branch()
    run = repo.run("check", f"--baseline={ref}", "--junit", "out/junit.xml")
    assert run.status == 2 and said in run.err
    assert said in (repo.root / "out/junit.xml").read_text()


def test_a_subfolder_of_a_linked_worktree_with_awkward_names(repo):
    repo.config(REPLAY_CONFIG.replace("net:", "größe 模型:")).timings(100).commit()
    linked = Repo(repo.root.parent / "löng name")
    repo.git("worktree", "add", "--quiet", "-b", "feature", linked.root)
    linked.timings(200).write("sub/file", "x")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    run = linked.check("-k", "größe 模型", cwd="sub", env=ascii_only)
    assert run.status == 1 and "FAIL  größe 模型   100 µs → 200 µs" in run.out
    assert len(repo.git("worktree", "list").splitlines()) == 2


@pytest.mark.parametrize("old_config", [None, "benchmarks: [", "benchmarks: {net: {modle: x}}"])
def test_a_base_without_a_usable_config_does_not_block(repo, old_config):
    repo.timings(100)
    if old_config:
        repo.config(old_config)
    repo.branch().config(REPLAY_CONFIG + "  absent: {command: [git, show, ':new.json']}").write(
        "new.json", (repo.root / "timings.json").read_text()
    )
    repo.commit()
    result = repo.gate()
    assert [(case.mode, case.verdict) for case in result.cases] == [("paired", "pass"), ("new", "pass")]
    assert "the head's was used" in result.warnings[0]


def test_an_unknown_ci_system_that_compares_a_commit_with_itself_is_warned(repo, monkeypatch):
    monkeypatch.setenv("CI", "true")
    repo.config(REPLAY_CONFIG).timings(100).commit()
    assert "head's own commit" in repo.gate().warnings[0]


def test_a_model_that_is_not_in_git_is_never_its_own_base(repo):
    outside = repo.root.parent / "outside.onnx"
    outside.write_bytes(stack().SerializeToString())
    (case,) = repo.config(MODEL_CONFIG.replace("net.onnx", outside.as_posix())).branch().gate().cases
    assert case.verdict == "error" and "Stored timings cannot be used instead" in case.error


@pytest.mark.parametrize("whole", [False, True])
def test_a_submodule_is_read_at_the_bases_commit(repo, scratch, whole):
    inner = Repo.create(repo.root.parent / "inner")
    inner.write("net.onnx", "old").commit()
    repo.git("submodule", "add", "--quiet", inner.root.as_uri(), "models")
    base = repo.commit()
    Repo(repo.root / "models").write("net.onnx", "new").commit()
    tree = CommitTree(Repository(repo.root), base, scratch)
    assert (tree.whole() / "models/net.onnx" if whole else tree.file("models/net.onnx")).read_text() == "old"


@pytest.mark.posix
def test_links_are_followed_within_the_commit_only(repo, scratch):
    repo.write("v1/net.onnx", "old")
    (repo.root / "current").symlink_to("v1")
    (repo.root / "escape.onnx").symlink_to(repo.root / "v1/net.onnx")
    tree = CommitTree(Repository(repo.root), repo.commit(), scratch)
    repo.write("v1/net.onnx", "new")
    assert (tree.read("current/net.onnx"), tree.read("escape.onnx")) == (b"old", None)
    tree.whole()
    assert (tree.read("current/net.onnx"), tree.read("escape.onnx")) == (b"old", b"old")


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
def test_lfs_pointers_are_resolved_on_both_sides_or_named(repo, scratch):
    repo.git("lfs", "install", "--local")
    repo.git("lfs", "track", "*.onnx")
    repo.config(MODEL_CONFIG).write("net.onnx", stack(2)).branch().write("net.onnx", stack(8))
    clone, env = repo.pull_request()
    assert (clone.root / "net.onnx").read_text().startswith("version https://git-lfs")
    with pytest.raises(FetchError, match=r"net\.onnx is a Git LFS pointer"):
        WorkingTree(Repository(clone.root), scratch).file("net.onnx")
    shutil.copytree(repo.root / ".git/lfs", repo.root.parent / "remote0.git/lfs", dirs_exist_ok=True)
    run = clone.check(env=env)
    assert (run.status, run.case["ops"][0]["base_count"], run.case["ops"][0]["head_count"]) == (1, 2, 8), run
    assert clone.git("status", "--porcelain") == ""
