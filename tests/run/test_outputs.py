"""What two sides return, compared."""

from collections import OrderedDict, namedtuple
from copy import deepcopy
from dataclasses import make_dataclass
from datetime import date
from decimal import Decimal

import numpy as np
import pytest
from onnx import TensorProto, helper

from perfgate.normalize.findings import agreement, are_equal
from perfgate.run import outputs
from perfgate.worker.outputs import Items, save, without_loss
from tests import tflite_models
from tests.onnx_models import model_of
from tests.repos import MODEL_CONFIG


@pytest.fixture
def saved(tmp_path_factory):
    return lambda value: save(value, tmp_path_factory.mktemp("outputs"))


def test_nested_containers_become_named_arrays(saved):
    box, pair = make_dataclass("Box", ["score"]), namedtuple("Pair", "left right")
    value = {"boxes": [box(0.5), box(0.25)], "pair": pair([1, 2], "text"), "cache": object(), "nothing": None}
    assert [(each["name"], each["dtype"], bool(each["file"])) for each in saved(value)] == [
        ("boxes[0].score", "float64", True),
        ("boxes[1].score", "float64", True),
        ("pair.left", "int64", True),
        ("pair.right", "string", True),
        ("cache", "object", False),
    ]


@pytest.mark.parametrize(
    ("was", "now"),
    [
        (date(2020, 1, 1), date(2020, 1, 2)),
        (Decimal("123456.78"), Decimal("123456.77")),
        (np.array(["2020-01-01"], "datetime64[s]"), np.array(["2020-01-02"], "datetime64[s]")),
        (np.ma.array([1.0, 2.0], mask=[0, 0]), np.ma.array([1.0, 2.0], mask=[0, 1])),
        (2**60 + 1, 2**60 + 2),
        (2**70 + 1, 2**70 + 2),
        ({"a": 1, "b": []}, {"a": 1}),
        ([], {}),
        ([1, None], [1]),
        ({1, 2}, {"1", "2"}),
        (OrderedDict(a=1, b=1), OrderedDict(b=1, a=1)),
        ([("a", n) for n in range(1500)], [("a", n) for n in range(1499)]),
    ],
)
def test_no_difference_is_lost_when_a_gain_is_to_be_proved(saved, was, now):
    def agree(head, base):
        return are_equal(outputs.differences(saved(without_loss(head)), saved(without_loss(base))))

    assert agree(deepcopy(was), was) and not agree(now, was)


def test_a_streams_items_are_copied_as_they_come():
    items, reused = Items(), np.zeros(2)
    for number in range(3):
        reused[:] = number
        items.add(reused)
    assert [np.frombuffer(each.data)[0] for each in items.kept] == [0, 1, 2]


@pytest.mark.parametrize(
    ("base", "head", "said"),
    [
        ([1.0, np.inf, np.nan], [1.0, np.inf, np.nan], "Outputs are equal."),
        ([1.0, 2.0], [1.0, 2.0000003], "Outputs agree to 3e-7."),
        ([1.0, 0.0], [0.6, 0.8], "differ by up to 0.8, with a cosine of 0.6."),
        ([1.0, 2.0], [1.0, np.nan], "1 NaNs in 2 values, where the base has 0"),
        ([1.0, 2.0], [1.0, 2.0, -np.inf], "1 infinities"),
        ([np.inf, 2.0], [2.0, np.inf], "differ from the base's"),
        (np.ones((2, 3)), np.ones((3, 2)), "shape changed from [2, 3] to [3, 2]"),
        (np.ones(2, "f"), np.ones(2, "e"), "type changed from float32 to float16"),
        ({"a": 1}, {"b": 1}, "it was named a"),
        ({"a": 1, "b": 2}, {"a": 1}, "the head no longer gives it"),
        (["yes", "no"], ["yes", "never"], "its text changed"),
    ],
)
def test_agreement_in_one_line(saved, base, head, said):
    assert said in agreement(outputs.differences(saved(head), saved(base)))


def test_a_difference_in_the_last_piece_is_found(saved, monkeypatch):
    monkeypatch.setattr(outputs, "PIECE", 7)
    base = np.arange(100.0)
    (found,) = outputs.differences(saved(np.where(base == 99, 109, base)), saved(base), rtol=0.1)
    assert (found.max_abs_error, found.beyond_rtol) == (10, pytest.approx(0.1))


def scaled(by, noise=False):
    nodes = [
        helper.make_node("Mul", ["x", "by"], ["y"]),
        helper.make_node("RandomNormalLike" if noise else "Sin", ["x"], ["z"]),
    ]
    ends = [[(name, TensorProto.FLOAT, [999]) for name in names] for names in ("x", "yz")]
    return model_of(nodes, *ends, {"by": np.float32(by)})


def gated(live, budget, base, head):
    config = f"{MODEL_CONFIG}    time_limit: 1s\n    budgets: {{latency: {{max_regression: 500%}}, outputs: {budget}}}"
    return live.config(config).write("net.onnx", base).branch().write("net.onnx", head).gate().cases[0]


@pytest.mark.parametrize(
    ("budget", "by", "verdict"),
    [
        ("{atol: 1e-4}", 1.01, "fail"),
        ("{atol: 1e-4, rtol: 2e-2}", 1.01, "pass"),
        ("{min_cosine: 0.999}", 3, "pass"),
        ("{min_cosine: 0.9}", -1, "fail"),
        ("{atol: 0, names: z}", 3, "pass"),
        ("{atol: 0, names: zz}", 3, "error"),
        ("{min_cosine: 0}", np.nan, "fail"),
        ("{atol: 1e9}", np.nan, "fail"),
    ],
)
def test_an_outputs_budget(live, budget, by, verdict):
    assert gated(live, budget, scaled(1), scaled(by)).verdict == verdict


def test_every_limit_that_an_output_breaks_is_named(live):
    message = gated(live, "{atol: 1e-4, min_cosine: 0.9}", scaled(1), scaled(-1)).checks[-1].message
    assert "beyond atol" in message and "below 0.9" in message


def test_without_a_budget_nans_are_a_warning_at_the_top_of_the_comment(live):
    case = gated(live, "null", scaled(1), scaled(np.nan))
    assert case.verdict == "pass" and "The output y changed: it has 999 NaNs" in case.warnings[0]
    assert "Outputs changed" in live.run("check", "--baseline", "main", "--markdown", "-").out.split("<details>")[0]


@pytest.mark.slow
def test_a_reasoned_approval_accepts_changed_outputs(live):
    gated(live, "{atol: 0}", scaled(1), scaled(2))
    assert live.run("update", "--reason", "retrained").status == 0
    assert live.gate().cases[0].verdict == "accepted"


def test_random_outputs_are_not_compared(live):
    case = gated(live, "{atol: 0}", scaled(1, noise=True), scaled(1.0000001, noise=True))
    assert [each.is_random for each in case.outputs] == [False, True] and "z is random" in agreement(case.outputs)


@pytest.mark.slow
@pytest.mark.parametrize("make", [lambda path, ops: tflite_models.dense_stack(path, 1, *ops), tflite_models.recurrent])
def test_litert_gives_its_outputs(live, make):
    make(live.config("benchmarks: {net: {model: net.tflite, time_limit: 1s}}").root / "net.tflite", [])
    assert agreement(live.branch().gate(always_measure=True).cases[0].outputs) == "Outputs are equal."
    make(live.root / "net.tflite", ["LOGISTIC"])
    assert any(each.max_abs_error for each in live.gate().cases[0].outputs)


@pytest.mark.parametrize("prepare", [lambda value: value, without_loss])
def test_a_stream_that_is_too_long_to_keep_has_an_output_that_cannot_be_compared(tmp_path, monkeypatch, prepare):
    monkeypatch.setattr("perfgate.worker.outputs.MAX_STREAMED_BYTES", 150)
    items = Items()
    for number in range(3):
        items.add(number)
    assert [each["name"] for each in save(prepare(items.outputs), tmp_path) if each["file"] is None] == ["later items"]
