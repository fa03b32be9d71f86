"""Which config and which commit a run uses, and whose baselines it writes."""

import pytest

from perfgate.baselines import store
from perfgate.config.case import Case
from tests.repos import MODEL_CONFIG


def slower(repo):
    return repo.config(MODEL_CONFIG).write("net.onnx", "1000").branch().write("net.onnx", "5000")


@pytest.mark.parametrize("place", ["speech/perfgate.yaml", "speech/configs/perfgate.yaml"])
def test_the_nearest_config_is_used_and_named(scripted, place):
    scripted.config("benchmarks: {other: {model: other.onnx}}").write("other.onnx", "1").write("speech/src/a", "")
    run = (
        scripted.write(place, MODEL_CONFIG)
        .write("net.onnx", "1000")
        .branch()
        .write("net.onnx", "5000")
        .check(cwd="speech/src")
    )
    assert run.status == 1 and f" · {place} · " in run.out


def test_a_config_that_moved_still_has_its_past(scripted):
    slower(scripted).git("mv", "perfgate.yaml", "gate.yml")
    assert scripted.check("--config", "gate.yml", env={"SCRIPTED_OUTAGE": "base"}).status == 2


def test_a_broken_base_config_does_not_make_its_benchmarks_new(scripted):
    scripted.config(MODEL_CONFIG + "    treads: 2").write("net.onnx", "broken").branch()
    assert scripted.config(MODEL_CONFIG).write("net.onnx", "5000").check().status == 2


@pytest.mark.parametrize("names_its_config", [True, False])
def test_two_configs_never_share_a_baseline(scripted, names_its_config):
    for folder, time in (("a", "1000"), ("b", "2000")):
        scripted.write(f"{folder}/perfgate.yaml", MODEL_CONFIG.replace("net.onnx", f"{folder}/net.onnx"))
        scripted.write(f"{folder}/net.onnx", time).commit()
    scripted.run("update", cwd="a")
    path = scripted.root / "baselines/net.json"
    if not names_its_config:
        path.write_text(path.read_text().replace('  "config": "a/perfgate.yaml",\n', ""))
    before, run = path.read_text(), scripted.run("update", cwd="b")
    assert run.status == 2 and "`baselines: " in run.err
    scripted.write("b/perfgate.yaml", "baselines: baselines/b\n" + MODEL_CONFIG.replace("net.onnx", "b/net.onnx"))
    assert (scripted.run("update", cwd="b").status, path.read_text()) == (0, before)
    run = scripted.branch().write("b/net.onnx", "9000").check(cwd="b")
    assert "--config b/perfgate.yaml" in run.out and "commit baselines/b/" in run.out


@pytest.mark.parametrize("folder", ["/tmp", "../x", ".", "C:/x"])
def test_baselines_stay_inside_the_repository(scripted, folder):
    run = slower(scripted).config(f"baselines: {folder}\n{MODEL_CONFIG}").run("update")
    assert run.status == 2 and "perfgate.yaml:1" in run.err


@pytest.mark.parametrize(
    "budgets",
    ["{memory: {max_regression: }}", "\n      latency:\n        max_drift:", "{ops: [{op: A, max: 1s, max_count: }]}"],
)
def test_an_empty_limit_is_an_error_at_the_head_but_does_not_block_its_correction(scripted, budgets):
    scripted.config(f"{MODEL_CONFIG}    budgets: {budgets}").write("net.onnx", "1000").branch()
    run = scripted.check()
    assert run.status == 2 and "has no value" in run.err
    run = scripted.config(MODEL_CONFIG).check()
    assert run.status == 0 and "does not parse" not in run.err


def test_null_still_turns_off_a_default(scripted):
    defaults = "defaults: {budgets: {latency: {max: 1us}}}\n"
    scripted.config(f"{defaults}{MODEL_CONFIG}    budgets: {{latency: {{max: null}}}}").write("net.onnx", "1000")
    assert scripted.branch().check().status == 0


def test_unpushed_commits_on_main_are_compared_with_what_was_pushed(scripted):
    pushed = scripted.config(MODEL_CONFIG).write("net.onnx", "1000").commit()
    scripted.git("remote", "add", "origin", scripted.root)
    scripted.git("update-ref", "refs/remotes/origin/main", pushed)
    scripted.write("net.onnx", "5000").commit()
    scripted.commit()
    run = scripted.check()
    assert (run.status, run.result["base_commit"]) == (1, pushed)


def test_a_commit_is_never_silently_compared_with_itself(scripted):
    scripted.config(MODEL_CONFIG).write("net.onnx", "1000").commit()
    scripted.write("net.onnx", "5000").commit()
    assert "head's own commit" in scripted.check().err
    assert scripted.check(env={"CI": "true"}).status == 1


@pytest.mark.parametrize("pipeline", ["merge request", "branch"])
def test_a_stale_origin_main_on_a_reused_runner_is_not_the_base(scripted, pipeline):
    scripted.config(MODEL_CONFIG).write("net.onnx", "8000").commit()
    runner = type(scripted)(scripted.root.parent / "runner")
    scripted.git("clone", "--quiet", ".", runner.root)
    base = scripted.write("net.onnx", "1000").commit()
    scripted.git("checkout", "--quiet", "-b", "feature")
    scripted.write("net.onnx", "3000").commit()
    runner.git("fetch", "--quiet", "--refmap=", "origin", "feature")
    runner.git("checkout", "--quiet", "--detach", "FETCH_HEAD")
    env = {"CI": "true", "GITLAB_CI": "true", "CI_COMMIT_SHA": runner.git("rev-parse", "HEAD")}
    if pipeline == "merge request":
        runner.git("remote", "set-url", "origin", runner.root / "unreachable")
        env |= {"CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "main", "CI_MERGE_REQUEST_DIFF_BASE_SHA": base}
    run = runner.check(env=env)
    assert (run.status, run.result["base_commit"]) == (1, base)


@pytest.mark.slow
def test_the_work_for_a_sweep_grows_with_its_cases_and_not_their_square(scripted, monkeypatch):
    def work(cases):
        scripted.config(f"{MODEL_CONFIG}    dims: {{n: {list(range(cases))}}}").write("net.onnx", "1000").run("update")
        scripted.commit()
        decoded, looks = [], []
        with monkeypatch.context() as patch:
            patch.setattr(store, "decode", lambda *given, real=store.decode: decoded.append(1) or real(*given))
            patch.setattr(
                Case, "__getattribute__", lambda case, name: looks.append(1) or object.__getattribute__(case, name)
            )
            assert scripted.check().status == 0
        return len(decoded), len(looks)

    (few_decoded, few_looks), (many_decoded, many_looks) = work(10), work(80)
    assert few_decoded == many_decoded > 0 and many_looks <= 8 * few_looks


@pytest.mark.parametrize("system", ["CI", "TF_BUILD"])
def test_a_version_stamp_in_ci_does_not_make_main_its_own_base(scripted, system):
    scripted.config(MODEL_CONFIG).write("net.onnx", "1000").write("VERSION", "0").commit()
    scripted.write("net.onnx", "5000").commit()
    assert scripted.write("VERSION", "1").check(env={system: "true"}).status == 1


def test_jenkins_names_the_branch_that_a_change_is_for(scripted):
    scripted.config(MODEL_CONFIG).write("net.onnx", "5000").branch("develop").write("net.onnx", "1000").branch()
    env = {"JENKINS_URL": "x", "CHANGE_ID": "7", "CHANGE_TARGET": "develop"}
    assert scripted.write("net.onnx", "5000").run("check", env=env).status == 1


def test_a_config_outside_the_repository_is_the_bases_too(scripted, tmp_path):
    (tmp_path / "ci.yaml").write_text(f"{MODEL_CONFIG}    build: sh make.sh")
    scripted.write("make.sh", "exit 1").branch().write("make.sh", "echo 5000 > net.onnx")
    assert scripted.check("--config", tmp_path / "ci.yaml").status == 2


def test_a_benchmark_that_moved_to_another_config_is_not_new(scripted):
    other = "  other: {model: net.onnx}\n"
    scripted.write("old.yaml", MODEL_CONFIG + other).config("benchmarks:\n  second: {model: b.onnx}").write(
        "b.onnx", "1"
    )
    scripted.write("net.onnx", "1000").branch().write("net.onnx", "5000").write("old.yaml", f"benchmarks:\n{other}")
    assert scripted.config(MODEL_CONFIG + "  second: {model: b.onnx}").check().status == 1


def test_one_configs_approval_does_not_make_anothers_lapse(scripted):
    for name in "ab":
        scripted.write(
            f"{name}/perfgate.yaml", f"baselines: {name}/perf\nbenchmarks: {{net: {{command: [sh, times]}}}}"
        )
    scripted.write("times", "1000").branch().write("times", "5000")
    for name in "ab":
        scripted.run("update", "--allow", "400%", "--reason", "meant", cwd=name)
        scripted.commit()
    assert [scripted.check(cwd=name).case["verdict"] for name in "ab"] == ["accepted"] * 2


@pytest.mark.parametrize(("path", "status"), [("docs/guide.md", 1), ("net.py", 2)])
def test_without_sources_any_commit_but_one_to_prose_outdates_a_recording(scripted, path, status):
    scripted.config("benchmarks: {net: {command: [sh, times]}}").write("times", "1000").commit()
    scripted.run("update")
    scripted.commit()
    assert scripted.write(path, "new").branch().write("times", "5000").check("--mode", "stored").status == status
