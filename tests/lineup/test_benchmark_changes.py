"""Changes to the benchmark itself are compared where that is fair, and are always shown."""

import json
import sys

import pytest
from onnx import TensorProto, helper

from tests.onnx_models import model_of

WIDE = "time_limit: 1s, budgets: {latency: {max_regression: 900%}}"


def config(repo, settings, name="net"):
    return repo.config(f"benchmarks: {{{name}: {{python: 'bench.py:setup', {settings}}}}}")


@pytest.mark.parametrize("benchmark", ["python: 'bench.py:setup'", "command: python bench.py"])
def test_an_edit_to_its_file_is_a_changed_setting(scripted, benchmark):
    scripted.config(f"benchmarks: {{net: {{{benchmark}}}}}").write("bench.py", "1000").branch()
    case = scripted.write("bench.py", "250").check().case
    assert [each["message"] for each in case["exact_changes"]] == ["benchmark file bench.py changed"]
    assert "can hide a slower model" in case["warnings"][0]


def test_a_dot_file_under_sources_counts(scripted):
    config(scripted, "sources: [src/]").write("bench.py", "1000").write("src/a", "").write("src/.hydra/a", "1").branch()
    modes = [scripted.write(path, "2").check().case["mode"] for path in (".other", "src/.hydra/a")]
    assert modes == ["identical", "paired"]


def test_a_renamed_dim_gives_the_base_each_size_and_an_added_one_is_left_out(live):
    config(live, f"dims: {{n: [2, 3]}}, {WIDE}").write("bench.py", "def setup(n): return lambda: n").branch()
    config(live, f"dims: {{length: [2, 3], batch: 1}}, {WIDE}")
    cases = live.write("bench.py", "def setup(length, batch): return lambda: length * batch").gate().cases
    assert [(case.mode, case.outputs[0].max_abs_error) for case in cases] == [("paired", 0)] * 2


def test_only_the_first_size_of_an_added_dim_is_held_against_a_base_without_it(live):
    config(live, WIDE).write("bench.py", "def setup(): return lambda: 1").branch()
    config(live, f"dims: {{batch: [1, 8]}}, {WIDE}").write("bench.py", "def setup(batch): return lambda: batch")
    assert [case.mode for case in live.gate().cases] == ["paired", "new"]


@pytest.mark.parametrize(("returned", "mode"), [("7", "paired"), ("beams", "new"), ("None", "new")])
def test_a_new_benchmark_is_compared_only_if_it_gives_the_same_outputs_at_the_base(live, returned, mode):
    work = f"def generate(**options): beams = {{}}; return {returned}"
    live.write("net.py", work.format(1)).branch().write("net.py", work.format("options['beams']"))
    config(live, WIDE).write("bench.py", "import net\ndef setup(): return lambda: net.generate(beams=4)")
    assert live.gate().cases[0].mode == mode


@pytest.mark.parametrize(("first", "status"), [("x", 0), ("other", 2)])
def test_merged_state_inputs_are_compared_on_the_shared_ones(live, first, status):
    def model(*names):
        tensors = [(name, TensorProto.FLOAT, [4]) for name in names]
        return model_of([helper.make_node("Sum", names, ["y"])], tensors, [("y", TensorProto.FLOAT, [4])])

    live.config(f"benchmarks: {{net: {{model: net.onnx, {WIDE}}}}}").write("net.onnx", model("x", "h", "c")).branch()
    run = live.write("net.onnx", model(first, "state")).check()
    assert (run.status, "those that they share (x)" in run.err) == (status, not status), run


def steps(repo, *arguments):
    run = repo.run("history", "main", "--seed", 0, "--json", "-", *arguments)
    return [step["commit"] for step in json.loads(run.out)["series"][0]["steps"]]


def test_history_blames_the_commit_that_changed_a_document_which_is_read(scripted):
    scripted.config("benchmarks: {net: {command: run prompts/system.md}}").write("prompts/system.md", "1000").commit()
    guilty = scripted.write("prompts/system.md", "4000").commit()
    scripted.write("other.py", "").commit()
    assert steps(scripted) == [guilty]


@pytest.mark.parametrize("sources", ["", "sources: [net.py]"])
def test_kept_results_of_a_borrowed_file_lapse_when_it_is_edited(scripted, tmp_path, sources):
    for version in "12":
        scripted.write("net.py", version).commit()

    def identities(text):
        steps(config(scripted, sources).write("bench.py", text), "--keep", tmp_path / "kept")
        return {json.loads(each.read_text())["identity"] for each in tmp_path.glob("kept/*/*.json")}

    assert identities("1000") == identities("1000")
    assert identities("1000").isdisjoint(identities("2000"))


HERE = f"{sys.version_info.major}.{sys.version_info.minor}"


@pytest.mark.parametrize(
    ("was", "now", "status"),
    [
        ("3.7", HERE, 2),
        ("\ufeff# Ours\r\ncpython-3.7.1\r\n", f"{HERE}.1", 2),
        (HERE, f"{HERE}.9", 0),
        ("3.6", "3.7", 0),
    ],
)
def test_a_move_to_the_jobs_python_is_not_passed_unmeasured(scripted, was, now, status):
    scripted.config("benchmarks: {net: {pytest: times}}").write("times", "a: 1000").write(".python-version", was)
    run = scripted.branch().write(".python-version", now).check()
    assert (run.status, "--baseline-python" in run.out) == (status, bool(status)), run
