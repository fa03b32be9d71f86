"""Work that the inputs do not reach."""

import json
from itertools import pairwise

import numpy as np
import onnx
import pytest

import perfgate
from tests.kinds.model import steered_models as models
from tests.kinds.model.steered_models import node
from tests.repos import MODEL_CONFIG

WIDE = "    budgets: {latency: {max_regression: 100%}}\n"


@pytest.fixture
def compare(tmp_path, quick):
    def run(base, head, **settings):
        onnx.save(base, tmp_path / "base.onnx")
        onnx.save(head, tmp_path / "head.onnx")
        return perfgate.compare(tmp_path / "base.onnx", tmp_path / "head.onnx", budget="100%", **settings).cases

    return run


def test_the_usual_rate_reaches_its_branch(compare):
    (case,) = compare(models.by_rate(1), models.by_rate(12))
    assert case.verdict == "fail" and "the else_branch of choice never ran" in case.warnings[0]


def test_a_flag_gets_both_values_and_the_declared_case_keeps_its_name(live):
    live.config(MODEL_CONFIG + WIDE).write("net.onnx", models.by_flag(1)).branch().write("net.onnx", models.by_flag(12))
    run = live.check()
    cases = [(case["name"], case["verdict"], case["warnings"]) for case in run.result["cases"]]
    assert cases == [("net", "pass", []), ("net[use_cache=true]", "fail", [])]
    assert run.case["inputs"][1] == {"name": "use_cache", "dtype": "bool", "shape": [1], "given": "false, by default"}


def tiled(times):
    return models.branching([node("Tile", ["x", "times"], ["out"], "tile")], weights={"times": [times]})


def transposed(times):
    names = ["x", *map(str, range(times - 1)), "out"]
    return models.branching([node("Transpose", [a], [b], b) for a, b in pairwise(names)])


HIDDEN = {
    "more ops": (models.by_flag(1), models.by_flag(12)),
    "a constant": (tiled(2), tiled(40)),
    "ops that only move data": (transposed(1), transposed(9)),
    "as the other branch": (
        models.branching([node("Neg", ["x"], ["out"], "rare")]),
        models.branching([node("Cos", ["x"], ["out"], "rare")]),
    ),
}


@pytest.mark.parametrize("change", HIDDEN)
def test_a_change_in_a_branch_that_never_ran_is_no_pass(live, change):
    base, head = HIDDEN[change]
    live.config(MODEL_CONFIG + WIDE + "    inputs: {use_cache: {fill: false}}").write("net.onnx", base)
    (case,) = live.branch().write("net.onnx", head).gate().cases
    assert (
        case.verdict == "inconclusive" and "then_branch of choice never ran, which is where" in case.checks[0].message
    )


def test_a_flag_is_found_inside_a_function(compare):
    cases = compare(*(models.in_a_function(models.by_flag(work)) for work in (1, 12)))
    assert [case.verdict for case in cases] == ["pass", "fail"]


def test_a_branch_that_the_change_breaks_is_an_error(live):
    base, head = (models.branching([node("Gather", ["x", "at"], ["out"])], weights={"at": [at]}) for at in (0, 99_999))
    cases = live.config(MODEL_CONFIG + WIDE).write("net.onnx", base).branch().write("net.onnx", head).gate().cases
    assert cases[1].verdict == "error" and "out of data bounds" in cases[1].error


def test_a_case_that_skips_the_empty_ops_does_not_count_as_reaching_them(compare):
    def model(work):
        kept = [node("Greater", ["x", "one"], ["loud"]), node("Compress", ["x", "loud"], ["kept"], "keep")]
        usual = [*kept, *models.sines("kept", work, "out")]
        return models.branching([node("Cos", ["x"], ["out"], "short")], usual, {"one": np.float32(1)})

    assert [case.verdict for case in compare(model(1), model(3))] == ["inconclusive", "pass"]


def test_a_loop_with_no_names_is_noticed_too(compare):
    (case,) = compare(*(models.unnamed(models.with_idle_loop(work)) for work in (12, 1)))
    assert case.verdict == "inconclusive" and "made no trips" in case.warnings[0]


def test_a_change_in_a_loop_with_no_trips_is_no_pass(compare):
    (case,) = compare(models.with_idle_loop(1), models.with_idle_loop(12))
    assert case.verdict == "inconclusive" and "the loop repeat made no trips" in case.warnings[0]


def test_changed_ops_on_empty_tensors_are_no_pass_and_fail_on_real_inputs(compare, tmp_path):
    pair = models.by_threshold(1), models.by_threshold(24)
    (case,) = compare(*pair)
    assert (
        case.verdict == "inconclusive"
        and "empty tensors (Compress, Sin), and the two models differ" in case.warnings[0]
    )
    np.savez(tmp_path / "loud.npz", x=np.full(30_000, 2, np.float32))
    (case,) = compare(*pair, sample=tmp_path / "loud.npz")
    assert (case.verdict, case.warnings) == ("fail", [])


@pytest.mark.parametrize(("model", "stands_in"), [(models.by_rate(1), False), (models.by_flag(1), True)])
def test_timings_stored_without_their_inputs_stand_in_only_if_the_defaults_are_the_same(live, model, stands_in):
    live.config(MODEL_CONFIG + WIDE + "    inputs: {x: {fill: 1}}").write("net.onnx", model).run("update")
    stored = live.baseline()
    for machine in stored["machines"].values():
        machine["cases"] = {"net": machine["cases"]["net"]}
        del machine["cases"]["net"]["inputs"]
    live.write("baselines/net.json", json.dumps(stored)).branch()
    case, *branches = live.gate(mode="stored", always_measure=True).cases
    assert [each.mode for each in branches] == (["new"] if stands_in else [])
    assert (case.latency.change is not None, "on other inputs" in case.checks[0].message) == (stands_in, not stands_in)
