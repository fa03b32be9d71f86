"""`history`, on scripted timings unless a test says otherwise."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import perfgate
from tests.onnx_models import stack
from tests.repos import MODEL_CONFIG, PROJECT
from tests.scripted import PROCESSES


def commits_of(repo, times, noise=0.0):
    """A number is a commit's microseconds, text a broken model, and None a commit to the notes alone."""
    made = []
    for number, time in enumerate(times):
        if time is not None:
            repo.write("net.onnx", f"{time} ~{noise} # export {number}")
        made.append(repo.write("notes", f"{number} {len(times)}").commit(f"Change {number}"))
    return made


def history(repo, *arguments, status=0):
    run = repo.run("history", *arguments, "--seed", 0, "--json", "-")
    assert run.status == status, run
    return json.loads(run.out)["series"][0]


def steps_of(series, commits):
    return [(commits.index(step["commit"]), round(step["change"], 2)) for step in series["steps"]]


def test_steps_both_ways_and_creep_are_found_in_noise_with_no_config_in_the_past(scripted):
    times = [1000] * 3 + [1010] * 3 + [1090] * 3 + [1101] * 3 + [1013] * 3 + [1023] * 3 + [1054] * 3 + [1065] * 3
    commits = commits_of(scripted, times, noise=0.008)
    series = history(scripted.config(MODEL_CONFIG), "main")
    assert [commits.index(step["commit"]) for step in series["steps"]] == [6, 12, 18]
    assert [step["change"] for step in series["steps"]] == pytest.approx([0.08, -0.08, 0.03], abs=0.012)
    assert [step["culprit"]["op"] for step in series["steps"][:2]] == ["MatMul"] * 2
    assert series["creep"][0]["change"] == pytest.approx(0.04, abs=0.02)
    widths = [point["high"] - point["low"] for point in series["points"][1:]]
    assert max(widths[-8:]) < 1.5 * max(widths[:8])
    assert len(PROCESSES) < 10 * len(times)


def test_a_step_behind_a_broken_commit_is_a_range_and_has_its_approval(scripted):
    commits = commits_of(scripted.config(MODEL_CONFIG), [100, None, "broken", None, 130])
    scripted.run("update", "--reason", "A wider *model*", "--allow", "40%")
    commits += [scripted.commit("Approve"), *commits_of(scripted, [100])]
    series = history(scripted, f"{commits[0]}..")
    assert steps_of(series, commits) == [(4, 0.3), (6, -0.23)]
    assert (series["steps"][0]["candidates"], series["broken"][0]["commit"]) == ([commits[2], commits[4]], commits[2])
    assert [step["approval_reason"] for step in series["steps"]] == ["A wider *model*", None]
    run = scripted.run("history", "main", "--markdown", "report.md")
    assert f"{commits[2][:7]} to {commits[4][:7]}" in run.out and "Skipped as broken" in run.out
    assert "A wider &#42;model&#42;" in (scripted.root / "report.md").read_text()


@pytest.mark.slow
def test_each_version_is_built_once_and_commits_outside_its_sources_cost_nothing(scripted, tmp_path):
    log = tmp_path / "builds"
    scripted.config(
        f"benchmarks: {{net: {{model: out.onnx, build: 'cp net.onnx out.onnx; pwd >> {log}', sources: [net.onnx]}}}}"
    )
    commits = commits_of(scripted, [each for n in range(20) for each in (100 if n < 18 else 120, None)])
    assert steps_of(history(scripted, "main"), commits) == [(36, 0.2)]
    assert len(log.read_text().splitlines()) == 20


def test_keep_measures_only_what_is_new_even_when_the_range_moves(scripted, tmp_path):
    commits, keep = (
        commits_of(scripted.config(MODEL_CONFIG), [100, 100, 120, "broken", 120, 120]),
        ("--keep", tmp_path / "kept"),
    )
    first = history(scripted, "main", *keep)
    assert history(scripted, "main", *keep)["steps"] == first["steps"] and not PROCESSES
    commits += commits_of(scripted, [90])
    assert steps_of(history(scripted, f"{commits[1]}..main", *keep), commits) == [(2, 0.2), (6, -0.25)]
    assert len(set(PROCESSES)) == 3
    next(keep[1].rglob("*.json")).write_text("{")
    assert "delete it to measure that commit again" in scripted.run("history", "main", *keep).err


def test_kept_files_of_format_1_are_read_and_nothing_is_measured(scripted, tmp_path):
    """The fixture is of these very commits, which fixed dates make the same everywhere."""
    dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2026-01-01T00:00:00Z")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in dates.items():
            patch.setenv(name, value)
        commits = commits_of(scripted.config(MODEL_CONFIG), [100, "broken", 120])
    shutil.copytree(PROJECT / "tests/formats/kept/1", tmp_path / "kept")
    series = history(scripted, "main", "--keep", tmp_path / "kept")
    assert (steps_of(series, commits), series["steps"][0]["culprit"]["op"], PROCESSES) == ([(2, 0.2)], "MatMul", [])


def test_saved_results_make_a_series_with_its_gaps(scripted, tmp_path):
    scripted.config(MODEL_CONFIG)
    commits = commits_of(scripted, [100])
    for number, time in enumerate([110, None, 150, 120]):
        commits += commits_of(scripted, [time], noise=0.002)
        if time != 150:
            scripted.run("check", "--baseline", "HEAD^", "--json", tmp_path / f"results/{number}.json")
    series = history(scripted, "main", "--from", tmp_path / "results")
    assert (steps_of(series, commits), PROCESSES) == ([(1, 0.1), (4, -0.2)], [])
    assert [point["since"] for point in series["points"]] == [commits[0]] * 3 + [commits[3]] * 2
    assert series["gaps"][0]["commit"] == commits[3]
    assert json.loads((tmp_path / "results/0.json").read_text())["date"].startswith("20")


def test_traces_use_the_baselines_past_and_say_that_it_is_unpaired(scripted):
    scripted.config("benchmarks: {net: {traces: timings.json, sources: [timings.json], noise: 2%}}")
    commits = []
    for time in (1000, 1010, 2000):
        assert scripted.timings(time).run("update").status == 0
        commits.append(scripted.commit())
    series = history(scripted, "main")
    assert (steps_of(series, commits), series["is_paired"]) == ([(2, 0.98)], False)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["main...main"], "is not a range"),
        (["main..main^"], "not an ancestor"),
        (["nowhere.."], "there is no commit 'nowhere'"),
        (["main", "--min-step", "0%"], "between 0% and 100%"),
        (["main", "--from", "."], "there is no .json file"),
        (["main"], "no version in this range runs"),
    ],
)
def test_what_it_cannot_do_is_status_2(scripted, arguments, said):
    commits_of(scripted.config(MODEL_CONFIG), ["broken", "also broken"])
    run = scripted.run("history", *arguments)
    assert run.status == 2 and said in run.out + run.err, run


@pytest.mark.slow
def test_real_models_from_two_jobs_at_once_with_a_gap_where_the_inputs_change(repo, tmp_path):
    repo.config(MODEL_CONFIG)
    commits = [repo.write("net.onnx", model).commit() for model in (stack(2), stack(8), stack(8, width=64))]
    repo.git("clone", "--quiet", ".", tmp_path / "other")
    with ThreadPoolExecutor() as pool:
        words = ("history", "main", "--min-step", "50%", "--keep", tmp_path / "kept")
        assert [run.status for run in pool.map(lambda cwd: repo.run(*words, cwd=cwd), (".", tmp_path / "other"))] == [
            0,
            0,
        ]
    (series,) = perfgate.history("main", min_step="50%", keep=tmp_path / "kept", cwd=repo.root).series
    assert [(step.commit, step.culprit.op) for step in series.steps] == [(commits[1], "MatMul")]
    assert [gap.commit for gap in series.gaps] == [commits[2]]


@pytest.mark.parametrize(
    ("times", "creep"),
    [
        ([1000, 1200, 1500, 1510, 2000], []),
        ([1000] * 5 + [1018] * 5, []),
        ([1000] * 9 + [1010, 1020, 1030, 1040], [0.04]),
    ],
)
def test_creep_is_the_whole_change_less_the_steps(scripted, times, creep):
    commits_of(scripted.config(MODEL_CONFIG), times)
    assert [round(each["change"], 2) for each in history(scripted, "main")["creep"]] == creep


def test_one_jobs_outage_is_status_2_and_spoils_nothing_that_is_kept(scripted, tmp_path):
    commits, words = commits_of(scripted.config(MODEL_CONFIG), [100, 120]), ("main", "--keep", tmp_path / "kept")
    history(scripted, *words)
    commits += commits_of(scripted, [150])
    assert scripted.run("history", *words, env={"SCRIPTED_OUTAGE": "head"}).status == 2
    assert steps_of(history(scripted, *words), commits) == [(1, 0.2), (2, 0.25)]


@pytest.mark.posix
def test_a_change_behind_a_link_or_in_a_merge_is_seen_and_a_broken_config_is_no_step(scripted):
    config = "benchmarks: {net: {model: out.onnx, build: cp src/net.txt out.onnx, sources: [src]}}"
    scripted.config(config).write("real.txt", "100").write("src/other", "").git("config", "log.diffMerges", "combined")
    (scripted.root / "src/net.txt").symlink_to("../real.txt")
    scripted.branch().write("real.txt", "150").commit()
    scripted.git("checkout", "--quiet", "main")
    scripted.git("merge", "--no-ff", "--message=Merge", "feature")
    commits = [
        scripted.git("rev-parse", "HEAD"),
        scripted.config("benchmarks: [").commit(),
        scripted.config(config).commit(),
    ]
    series = history(scripted, "main")
    assert (steps_of(series, commits), series["broken"][0]["commit"]) == ([(0, 0.5)], commits[1])


def test_saved_results_cover_all_they_can_but_not_with_uncommitted_changes(scripted, tmp_path):
    commits = commits_of(scripted.config(MODEL_CONFIG), [100, 100, 100])
    scripted.run("check", "--baseline", commits[1], "--json", tmp_path / "results/short.json")
    commits += commits_of(scripted, [150])
    scripted.run("check", "--baseline", commits[0], "--json", tmp_path / "results/long.json")
    scripted.write("net.onnx", "900").run("check", "--baseline", commits[0], "--json", tmp_path / "results/edited.json")
    assert steps_of(history(scripted, "main", "--from", tmp_path / "results"), commits) == [(3, 0.5)]


def test_an_approval_after_a_gap_in_saved_results_does_not_cover_an_earlier_step(scripted, tmp_path):
    commits = commits_of(scripted.config(MODEL_CONFIG), [100])
    for number, time in enumerate([150, None, None, 300]):
        if time == 300:
            scripted.branch().write("net.onnx", "300").run("update", "--reason", "wider")
        commits += commits_of(scripted, [time], noise=0.002)
        if number != 1:
            scripted.run("check", "--baseline", "HEAD^", "--json", tmp_path / f"results/{number}.json")
    steps = history(scripted, "HEAD", "--from", tmp_path / "results")["steps"]
    assert [step["approval_reason"] for step in steps] == [None, "wider"]


def test_a_model_is_followed_through_its_moves(scripted):
    commits = commits_of(scripted, [100, 200])
    scripted.git("mv", "net.onnx", "first.onnx")
    commits += [scripted.commit(), scripted.write("first.onnx", "400").commit()]
    (scripted.root / "models").mkdir()
    scripted.git("mv", "first.onnx", "models")
    commits.append(scripted.commit())
    scripted.config("benchmarks: {net: {model: models/first.onnx}}")
    series = history(scripted, "main")
    assert steps_of(series, commits) == [(1, 1), (3, 1)] and series["broken"] == []
    assert steps_of(history(scripted, f"{commits[0]}..{commits[1]}"), commits) == [(1, 1)]


def test_a_range_may_start_before_a_moved_model_was_added(scripted):
    commits = commits_of(scripted, [None, 100, 300])
    scripted.git("mv", "net.onnx", "moved.onnx")
    scripted.commit()
    assert steps_of(history(scripted.config("benchmarks: {net: {model: moved.onnx}}"), "main"), commits) == [(2, 2)]


def test_a_range_of_one_commit_has_no_steps(scripted):
    commits_of(scripted.config(MODEL_CONFIG), [100])
    assert history(scripted, "main..main")["steps"] == []


def test_a_folder_of_sources_is_followed_through_its_move(scripted):
    commits = [scripted.write("old/bench.py", time).commit() for time in ("100", "200")]
    scripted.git("mv", "old", "new")
    commits.append(scripted.commit())
    scripted.config("benchmarks: {net: {python: 'new/bench.py:setup', sources: [new/]}}")
    assert steps_of(history(scripted, "main"), commits) == [(1, 1)]


@pytest.mark.parametrize("keys", ["model: net.onnx", "model: out.onnx, build: cp net.onnx out.onnx"])
def test_commits_from_before_a_case_are_not_broken_even_if_they_were_kept_as_such(scripted, tmp_path, keys):
    commits = commits_of(scripted, [None, None, "broken", 100])
    scripted.config(f"benchmarks: {{net: {{{keys}}}}}")
    for _ in range(2):
        series = history(scripted, "main", "--keep", tmp_path / "kept")
        assert [each["commit"] for each in series["broken"]] == [commits[2]]
        assert series["notes"] == [f"The case appears at {commits[2][:7]}."]
        for file in tmp_path.glob("kept/*/*.json"):  # As release 2 wrote them.
            file.write_text(json.dumps(json.loads(file.read_text()) | {"is_absent": False}))


def test_a_kept_change_that_was_too_noisy_is_tested_again(scripted, tmp_path):
    commits = commits_of(scripted.config(MODEL_CONFIG), [100, 130])
    history(scripted, "main", "--keep", tmp_path / "kept")
    (file,) = tmp_path.glob(f"kept/*/{commits[1]}.json")
    file.write_text(file.read_text().replace('"is_sure": true', '"is_sure": false'))
    series = history(scripted, "main", "--keep", tmp_path / "kept")
    assert steps_of(series, commits) == [(1, 0.3)] and series["undecided"] == []


@pytest.mark.parametrize(
    "keys",
    [
        "python: 'new.bench:setup'",
        "python: './new/bench.py:setup', sources: [new/*.py]",
        "model: out.onnx, build: cat ./new/bench.py>out.onnx, sources: [new/bench.py]",
    ],
)
@pytest.mark.parametrize("is_committed", [True, False])
def test_a_move_is_followed_however_the_config_names_the_file(scripted, keys, is_committed):
    commits = [scripted.write("old/bench.py", time).commit() for time in ("100", "200")]
    scripted.git("mv", "old", "new")
    commits += [scripted.commit()] if is_committed else []
    series = history(scripted.config(f"benchmarks: {{net: {{{keys}}}}}"), "main")
    assert steps_of(series, commits) == [(1, 1)] and series["broken"] == series["notes"] == []


def test_a_move_is_followed_to_commits_ahead_of_the_checkout(scripted):
    commits = commits_of(scripted, [100])
    scripted.git("mv", "net.onnx", "later.onnx")
    commits += [scripted.commit(), scripted.write("later.onnx", "200").commit()]
    scripted.git("checkout", "--quiet", commits[0])
    assert steps_of(history(scripted.config(MODEL_CONFIG), "main"), commits) == [(2, 1)]


def test_a_file_is_followed_past_another_that_had_its_name(scripted):
    scripted.write("net.onnx", "9000")
    commits = [scripted.write("next.onnx", time).commit() for time in ("100", "200")]
    for names in (("net.onnx", "retired.onnx"), ("next.onnx", "net.onnx")):
        scripted.git("mv", *names)
        commits.append(scripted.commit())
    assert steps_of(history(scripted.config(MODEL_CONFIG), "main"), commits) == [(1, 1)]


def test_a_history_says_which_commits_ran_todays_benchmark(scripted):
    commits = [scripted.write(name, "100").commit() for name in ("lib.py", "bench.py")]
    (note,) = history(scripted.config("benchmarks: {net: {python: 'bench.py:setup'}}"), "main")["notes"]
    assert note.startswith(f"Before {commits[1][:7]}, the benchmark's file did not exist")


def test_a_commit_that_does_without_one_of_todays_sources_is_measured(scripted):
    commits = [scripted.write("bench.py", time).commit() for time in ("100", "200")]
    commits.append(scripted.write("helper.py", "").commit())
    config = "benchmarks: {net: {python: 'bench.py:setup', sources: [bench.py, %s]}}"
    series = history(scripted.config(config % "helper.py"), "main")
    assert steps_of(series, commits) == [(1, 1)] and series["notes"] == []
    run = scripted.config(config % "misspelt.py").run("history", "main")
    assert run.status == 2 and "matches no file" in run.out, run
    assert "the history could not be made" in run.out and "0 steps" not in run.out
