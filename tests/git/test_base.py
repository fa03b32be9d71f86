"""Finding and checking out the base, wherever CI leaves the repository."""

import shutil

import pytest

from perfgate.errors import PerfgateError
from perfgate.git.base import find_base
from perfgate.git.repository import FetchError, Repository
from perfgate.git.trees import CommitTree, WorkingTree
from perfgate.system.scratch import Scratch
from tests.onnx_models import stack
from tests.repos import MODEL_CONFIG, REPLAY_CONFIG, Repo


@pytest.fixture
def base_of(monkeypatch):
    def find(live, env=None, ref="main"):
        for name, value in (env or {}).items():
            monkeypatch.setenv(name, value)
        return find_base(Repository(live.root), ref)

    return find


@pytest.fixture
def diverged(live):
    """main has moved on since the branch left it. Gives the fork point and main's tip."""
    live.commit("root")
    fork = live.commit("fork")
    tip = [live.commit(f"later {n}") for n in range(3)][-1]
    live.git("checkout", "--quiet", "-b", "feature", fork)
    live.write("a", "a").commit("mine")
    return fork, tip


@pytest.fixture
def scratch():
    with Scratch() as opened:
        yield opened


def test_a_branch_behind_main_is_compared_with_where_it_left(live, diverged, base_of):
    assert base_of(live) == diverged[0]
    live.git("checkout", "--quiet", "--detach")
    assert base_of(live) == diverged[0]
    assert base_of(live.shallow_clone("feature")) == diverged[0]


def test_a_stale_local_main_does_not_charge_the_branch_for_others_changes(live, diverged, base_of):
    live.git("remote", "add", "origin", live.root)
    live.git("update-ref", "refs/remotes/origin/main", diverged[1])
    live.git("rebase", "--quiet", "main")
    live.git("branch", "--force", "main", diverged[0])
    assert base_of(live) == diverged[1]


@pytest.mark.parametrize("with_event", [True, False])
def test_a_merge_commit_at_depth_one_fetches_its_first_parent_alone(live, diverged, base_of, with_event):
    clone, env = live.pull_request()
    live.git("--git-dir", live.root.parent / "remote0.git", "update-ref", "refs/heads/main", diverged[0])
    assert base_of(clone, env if with_event else None) == diverged[1]
    assert clone.git("cat-file", "--batch-all-objects", "--batch-check=%(objecttype)").count("commit") == 2


def test_a_pull_requests_own_merge_commit_is_not_taken_for_githubs(live, diverged, base_of):
    live.git("merge", "--quiet", "--no-edit", "main")
    event = {"pull_request": {"head": {"sha": live.git("rev-parse", "HEAD")}}}
    assert base_of(live, live.event("pull_request", event, GITHUB_BASE_REF="main")) == diverged[1]


def request_event(repo, head, base, name="pull_request"):
    event = {"pull_request": {"head": {"sha": head}, "base": {"sha": base, "ref": "main"}}}
    return repo.event(name, event, GITHUB_BASE_REF="main")


def test_a_pull_request_from_a_forks_main_is_compared_with_the_events_base(live, base_of):
    base = live.commit("upstream")
    head = [live.commit(f"mine {n}") for n in range(2)][-1]
    clone = live.shallow_clone("main")
    assert base_of(clone, request_event(clone, head, base)) == base


def test_a_checkout_without_the_pull_request_is_refused(live, diverged, base_of):
    head = live.git("rev-parse", "HEAD")
    live.git("checkout", "--quiet", "main")
    with pytest.raises(PerfgateError, match="lacks the pull request's last commit"):
        base_of(live, request_event(live, head, diverged[1], "pull_request_target"))


def test_a_push_to_main_is_compared_with_the_commit_before_it(live, diverged, base_of):
    clone = live.shallow_clone("main")
    assert base_of(clone, clone.event("push", {"before": diverged[0]}, GITHUB_REF="refs/heads/main")) == diverged[0]
    first_push = clone.event("push", {"before": "0" * 40}, GITHUB_REF="refs/heads/main")
    assert base_of(clone, first_push) == live.git("rev-parse", "main^")


def test_a_push_to_main_on_gitlab(live, diverged, base_of):
    env = {"GITLAB_CI": "true", "CI_COMMIT_SHA": diverged[1], "CI_COMMIT_BRANCH": "main"}
    assert base_of(live.shallow_clone("main"), env | {"CI_COMMIT_BEFORE_SHA": diverged[0]}) == diverged[0]


def test_a_merge_queue_is_compared_with_the_entry_ahead(live, diverged, base_of):
    ahead = live.git("rev-parse", "HEAD")
    live.commit("queued")
    clone = live.shallow_clone("feature")
    event = {"merge_group": {"base_sha": ahead, "base_ref": "refs/heads/main"}}
    assert base_of(clone, clone.event("merge_group", event)) == ahead


@pytest.mark.parametrize(("ref", "said"), [("mian", "Did you mean 'main'"), ("--upload-pack=x", "not a git ref")])
def test_a_wrong_ref_is_an_error_and_reports_are_still_written(live, ref, said):
    live.config(REPLAY_CONFIG).timings(100).branch()
    run = live.run("check", f"--baseline={ref}", "--junit", "out/junit.xml")
    assert run.status == 2 and said in run.err
    assert said in (live.root / "out/junit.xml").read_text()


def test_a_subfolder_of_a_linked_worktree_with_awkward_names(live):
    live.config(REPLAY_CONFIG.replace("net:", "größe 模型:")).timings(100).commit()
    linked = Repo(live.root.parent / "löng name")
    live.git("worktree", "add", "--quiet", "-b", "feature", linked.root)
    linked.timings(200).write("sub/file", "x")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    run = linked.check("-k", "größe 模型", cwd="sub", env=ascii_only)
    assert run.status == 1 and "FAIL  größe 模型   100 µs → 200 µs" in run.out
    assert len(live.git("worktree", "list").splitlines()) == 2


@pytest.mark.parametrize("old_config", [None, "benchmarks: [", "benchmarks: {net: {modle: x}}"])
def test_a_base_without_a_usable_config_does_not_block(live, old_config):
    live.timings(100)
    if old_config:
        live.config(old_config)
    live.branch().config(REPLAY_CONFIG + "  absent: {command: [git, show, ':new.json']}").write(
        "new.json", (live.root / "timings.json").read_text()
    )
    live.commit()
    result = live.gate()
    assert [(case.mode, case.verdict) for case in result.cases] == [("paired", "pass"), ("new", "pass")]
    assert "the head's was used" in result.warnings[0]


def test_an_unknown_ci_system_that_compares_a_commit_with_itself_is_warned(live, monkeypatch):
    monkeypatch.setenv("CI", "true")
    live.config(REPLAY_CONFIG).timings(100).commit()
    assert "head's own commit" in live.gate().warnings[0]


def test_a_model_that_is_not_in_git_is_never_its_own_base(live):
    outside = live.root.parent / "outside.onnx"
    outside.write_bytes(stack().SerializeToString())
    (case,) = live.config(MODEL_CONFIG.replace("net.onnx", outside.as_posix())).branch().gate().cases
    assert case.verdict == "error" and "Stored timings cannot be used instead" in case.error


@pytest.mark.parametrize("whole", [False, True])
def test_a_submodule_is_read_at_the_bases_commit(live, scratch, whole):
    inner = Repo.create(live.root.parent / "inner")
    inner.write("net.onnx", "old").commit()
    live.git("submodule", "add", "--quiet", inner.root.as_uri(), "models")
    base = live.commit()
    Repo(live.root / "models").write("net.onnx", "new").commit()
    tree = CommitTree(Repository(live.root), base, scratch)
    assert (tree.whole() / "models/net.onnx" if whole else tree.file("models/net.onnx")).read_text() == "old"


@pytest.mark.posix
def test_links_are_followed_within_the_commit_only(live, scratch):
    live.write("v1/net.onnx", "old")
    (live.root / "current").symlink_to("v1")
    (live.root / "escape.onnx").symlink_to(live.root / "v1/net.onnx")
    tree = CommitTree(Repository(live.root), live.commit(), scratch)
    live.write("v1/net.onnx", "new")
    assert (tree.read("current/net.onnx"), tree.read("escape.onnx")) == (b"old", None)
    tree.whole()
    assert (tree.read("current/net.onnx"), tree.read("escape.onnx")) == (b"old", b"old")


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
def test_lfs_pointers_are_resolved_on_both_sides_or_named(live, scratch):
    live.git("lfs", "install", "--local")
    live.git("lfs", "track", "*.onnx")
    live.config(MODEL_CONFIG).write("net.onnx", stack(2)).branch().write("net.onnx", stack(8))
    clone, env = live.pull_request()
    assert (clone.root / "net.onnx").read_text().startswith("version https://git-lfs")
    with pytest.raises(FetchError, match=r"net\.onnx is a Git LFS pointer"):
        WorkingTree(Repository(clone.root), scratch).file("net.onnx")
    shutil.copytree(live.root / ".git/lfs", live.root.parent / "remote0.git/lfs", dirs_exist_ok=True)
    run = clone.check(env=env)
    assert (run.status, run.case["ops"][0]["base_count"], run.case["ops"][0]["head_count"]) == (1, 2, 8), run
    assert clone.git("status", "--porcelain") == ""


def test_an_environment_that_git_does_not_ignore_is_no_part_of_the_change(repo):
    repo.write("net.py", "").commit()
    repo.write("env/pyvenv.cfg", "").write("env/lib/six.py", "").write("new.py", "")
    with Scratch() as scratch:
        listed = WorkingTree(Repository(repo.root), scratch).listed()
    assert "new.py" in listed and not [path for path in listed if path.startswith("env/")]
