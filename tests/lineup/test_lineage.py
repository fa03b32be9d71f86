"""Approvals are spent once, and anchors move only by approval."""

import json

import pytest

from tests.repos import MODEL_CONFIG

DRIFT = MODEL_CONFIG + "    budgets: {latency: {max_regression: 10%, max_drift: 10%}}\n"


def approve(repo, time, *words):
    assert repo.write("net.onnx", str(time)).run("update", "--reason", "meant", *words).status == 0
    return repo.commit()


@pytest.mark.parametrize("undone_by", ["a later approval", "a revert"])
@pytest.mark.parametrize("has_a_date", [True, False])
def test_a_revert_does_not_revive_an_approval(scripted, undone_by, has_a_date):
    scripted.config(MODEL_CONFIG).write("net.onnx", "1000").commit()
    approve(scripted, 4000, "--allow", "400%")
    if not has_a_date:
        baseline = scripted.baseline()
        del baseline["approval"]["written"]
        scripted.write("baselines/net.json", json.dumps(baseline)).git("commit", "--all", "--amend", "--no-edit")
    undoing = approve(scripted, 1001, "-k", "net") if undone_by == "a later approval" else None
    if not undoing:
        scripted.git("revert", "--no-edit", "HEAD")
    undoing = scripted.git("rev-parse", "HEAD")
    for _ in range(35):
        scripted.git("commit", "--allow-empty", "--message=unrelated")
    scripted.branch().git("revert", "--no-edit", undoing)
    clone, env = scripted.pull_request()
    run = type(scripted)(clone.root).check(env=env)
    assert run.status == 1 and "does not apply again" in run.err
    approve(scripted, 4000, "--allow", "400%")
    assert scripted.check().case["verdict"] == "accepted"


@pytest.mark.parametrize("how", ["moved", "recorded anew", "moved later", "recorded anew later", "another folder"])
@pytest.mark.parametrize("is_approved", [True, False])
def test_a_rename_keeps_the_anchor(scripted, how, is_approved):
    scripted.config(DRIFT).write("net.onnx", "500" if is_approved else "1000").run("update")
    scripted.commit()
    if is_approved:
        approve(scripted, 1000, "--allow", "100%")
    scripted.write("net.onnx", "1080").commit()
    scripted.config(f"baselines: perf\n{DRIFT}" if how == "another folder" else DRIFT.replace("  net:", "  encoder:"))
    if how.endswith("later"):
        scripted.commit()
    if how.startswith("recorded anew"):
        scripted.run("update")
    else:
        scripted.git(
            "mv",
            *(("baselines", "perf") if how == "another folder" else ("baselines/net.json", "baselines/encoder.json")),
        )
    run = scripted.branch().write("net.onnx", "1166").check()
    assert run.status == 1 and "since the last approved state, +16.6%" in run.out


def test_removing_an_anchor_is_shown(scripted):
    scripted.config(DRIFT).write("net.onnx", "1000").run("update")
    scripted.branch().git("rm", "baselines/net.json")
    assert scripted.check().result["loosened"] == ["net: baseline removed, so max_drift loses its anchor"]


def test_an_anchor_that_does_not_run_is_an_error_until_an_approval_moves_it(scripted):
    scripted.config(DRIFT).write("net.onnx", "1000").run("update")
    scripted.write("net.onnx", "broken").commit()
    run = scripted.write("net.onnx", "1080").branch().write("net.onnx", "1166").check()
    assert run.status == 2 and "at the anchor" in run.out
    approve(scripted, 1166, "-k", "net")
    assert scripted.check().status == 0


@pytest.mark.parametrize("pattern", ["src", "src/**/*", "."])
def test_ignored_files_are_no_part_of_a_recipe(scripted, pattern):
    scripted.config(f"benchmarks: {{net: {{command: [bench, src/times], sources: ['{pattern}']}}}}")
    scripted.write(".gitignore", "*.egg-info\n*.log").write("src/times", "1000").branch().write("src/times", "3000")
    scripted.write("src/net.egg-info/PKG-INFO", "a").write("src/logs/a.log", "a").run("update", "--reason", "meant")
    scripted.commit()
    scripted.git("clean", "-fdX")
    assert scripted.check().case["verdict"] == "accepted"


def test_a_model_outside_git_is_held_against_recordings_of_the_bases_own_sources(scripted):
    scripted.config(MODEL_CONFIG + "    sources: [model.lock]").write(".gitignore", "net.onnx")
    scripted.write("model.lock", "v1").write("net.onnx", "1000").run("update")
    assert scripted.branch().write("model.lock", "v2").write("net.onnx", "5000").check().status == 1
    scripted.squash_into_main()
    run = scripted.branch("next").write("net.onnx", "900").check()
    assert run.status == 2 and "were not made from" in run.out


def test_one_command_approves_every_failed_case(scripted):
    scripted.config(f"{MODEL_CONFIG}    dims: {{n: [1, 2, 3]}}\n  b: {{model: b.onnx}}\n  fine: {{model: c.onnx}}")
    scripted.write("net.onnx", "1000").write("b.onnx", "1000").write("c.onnx", "1000").branch()
    run = (
        scripted.write("net.onnx", "2000")
        .write("b.onnx", "3000")
        .check("--markdown", "../report.md", "--html", "../report.html")
    )
    command = "perfgate update -k net -k b --reason"
    assert run.out.count("Intended?") == 1 and command in run.out
    assert all(command in (scripted.root.parent / name).read_text() for name in ("report.md", "report.html"))
    scripted.run(*command.split()[1:], "meant")
    assert scripted.check().result["verdict"] == "accepted"


def test_a_noisy_doubling_is_offered_about_its_size(scripted):
    run = scripted.config(MODEL_CONFIG).write("net.onnx", "1000").branch().write("net.onnx", "2000 1700 2350").check()
    assert 1 < run.case["checks"][0]["size_to_approve"] < 1.25 and run.case["pairs"] > 5


def test_an_approval_that_came_and_went_on_a_merged_branch_is_spent(scripted):
    scripted.config(MODEL_CONFIG).write("net.onnx", "1000").branch("develop")
    approve(scripted, 4000, "--allow", "400%")
    undoing = approve(scripted, 1001, "-k", "net")
    scripted.git("checkout", "--quiet", "main")
    scripted.git("merge", "--no-ff", "--message=merge", "develop")
    scripted.branch().git("revert", "--no-edit", undoing)
    assert scripted.check().status == 1
