"""Both sides run on the same inputs, or are not compared."""

import io

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.onnx_models import model_of, stack
from tests.repos import MODEL_CONFIG


def test_a_head_with_open_shapes_runs_at_the_bases_fixed_ones(live):
    limit = "    budgets: {ops: [{shape: '[1,128]', op: Tanh, max_count: 7}]}"
    live.config(MODEL_CONFIG + limit).write("net.onnx", stack(2)).branch().write(
        "net.onnx", stack(8, rows="batch_size")
    )
    (case,) = live.gate().cases
    assert [check.verdict for check in case.checks] == ["fail", "fail"]
    assert case.ops[0].shape.startswith("float[112,128]") and "compared on the base's" in case.warnings[0]


def test_a_size_that_the_base_cannot_take_is_a_new_case(live):
    live.config(MODEL_CONFIG).write("net.onnx", stack(2)).branch().write("net.onnx", stack(8, rows="n"))
    result = live.config(MODEL_CONFIG + "    dims: {n: [112, 500]}").gate()
    assert [(case.mode, case.verdict) for case in result.cases] == [("paired", "fail"), ("new", "pass")]


def test_two_fixed_shapes_are_never_judged_against_each_other(live):
    live.config(MODEL_CONFIG).write("net.onnx", stack(8, rows=256)).branch().write("net.onnx", stack(40, rows=8))
    (case,) = live.gate().cases
    assert case.verdict == "error" and "the head does not accept the base's" in case.error


def test_a_renamed_input_of_another_type_gets_the_same_values(live):
    def counting(name, kind, layers):
        nodes = [helper.make_node("Range", ["zero", "limit", "one"], ["t0"])]
        nodes += [helper.make_node("Sin", [f"t{n}"], [f"t{n + 1}"]) for n in range(layers)]
        cast = helper.make_node("Cast", [name], ["limit"], to=TensorProto.FLOAT)
        return model_of(
            [cast, *nodes],
            [(name, kind, [])],
            [(f"t{layers}", TensorProto.FLOAT, None)],
            {"zero": np.float32(0), "one": np.float32(1)},
        )

    live.config(MODEL_CONFIG).write("net.onnx", counting("count", TensorProto.INT32, 1)).branch()
    live.config(MODEL_CONFIG + "    inputs: {n: {fill: 20000}}").write("net.onnx", counting("n", TensorProto.INT64, 8))
    (case,) = live.gate().cases
    assert (case.verdict, case.ops[0].shape, case.ops[0].base_count) == ("fail", "float[20000] -> float[20000]", 1)


def test_a_changed_input_file_is_tried_though_the_model_is_identical(live):
    def save(dtype):
        np.save(file := io.BytesIO(), np.ones((112, 128), dtype))
        return live.write("x.npy", file.getvalue())

    live.config(MODEL_CONFIG + "    inputs: {x: {file: x.npy}}").write("net.onnx", stack())
    save("float32").branch()
    assert "holds float64" in save("float64").gate().cases[0].error


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("threads: 4", "threads: 1 → 4"),
        ("options: {graph_optimization: basic}", "options.graph_optimization: unset → basic"),
        ("inputs: {x: {fill: 0}}", "inputs.x: unset → {fill: 0}"),
    ],
)
def test_a_changed_setting_is_shown_though_the_check_passes(scripted, setting, said):
    config = f"{MODEL_CONFIG}    dims: {{n: 1}}\n"
    scripted.config(config).write("net.onnx", "1000").branch().write("net.onnx", "1001")
    run = scripted.config(f"{config}    {setting}").check()
    assert run.status == 0 and said in run.out and said in run.err


@pytest.mark.parametrize("setting", ["dims: {n: 2}", "inputs: {x: {fill: 0}}"])
def test_recordings_on_other_inputs_do_not_stand_in(scripted, setting):
    scripted.config(MODEL_CONFIG).write("net.onnx", "1000").run("update")
    run = scripted.branch().config(f"{MODEL_CONFIG}    {setting}").write("net.onnx", "100").check("--mode", "stored")
    assert run.status == 2 and "on other inputs" in run.out


def test_a_sweep_that_keeps_none_of_the_bases_sizes_is_still_compared_once(live):
    live.config(MODEL_CONFIG).write("net.onnx", stack(2)).branch().write("net.onnx", stack(8, rows="n"))
    result = live.config(MODEL_CONFIG + "    dims: {n: [1, 8]}").gate()
    assert [(case.mode, case.verdict) for case in result.cases] == [("paired", "fail"), ("new", "pass")]


@pytest.mark.posix
def test_an_added_size_on_which_the_bases_command_fails_is_new(live):
    config = "benchmarks: {net: {command: [sh, run.sh, '{n}'], dims: {n: SIZES}}}"
    live.config(config.replace("SIZES", "[1]")).timings(100).write("run.sh", "test $1 = 1 && cat timings.json").branch()
    live.config(config.replace("SIZES", "[1, 2]")).write("run.sh", "cat timings.json")
    assert [(case.mode, case.verdict) for case in live.gate().cases] == [("paired", "pass"), ("new", "pass")]
