"""Named cases and sweeps."""

import json

import onnx
import pytest

from perfgate.config.load import load_config
from perfgate.errors import PerfgateError
from tests.live import run_here
from tests.onnx_models import stack
from tests.repos import MODEL_CONFIG

NAMED = """
    dims: {batch: 1}
    budgets: {latency: {max_regression: 7%, max: 1s}}
    cases:
      prefill: {dims: {length: [16, 64]}, items: length}
      decode: {dims: {length: 1}, threads: 2, budgets: {latency: {max_regression: 9%}}}
"""


def test_a_named_case_lays_its_settings_over_the_benchmarks():
    cases = load_config((MODEL_CONFIG + NAMED).encode(), "c").cases
    assert [(c.name, c.dims, c.items, c.benchmark.threads, [rule.value for rule in c.rules]) for c in cases] == [
        ("net[prefill,length=16]", {"batch": 1, "length": 16}, 16, 1, [0.07, 1e6]),
        ("net[prefill,length=64]", {"batch": 1, "length": 64}, 64, 1, [0.07, 1e6]),
        ("net[decode]", {"batch": 1, "length": 1}, None, 2, [0.09, 1e6]),
    ]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("cases: {a: {model: b.onnx}}", "unknown key 'model'"),
        ("cases: {'a,b': {threads: 2}}", "no brackets, commas"),
        ("cases: {'': {threads: 2}}", "1 to 80 printable"),
        ("items: tokens", "a name from `dims`"),
        ("cases: {a: {budgets: {latency: {max: }}}}", "`max` has no value"),
        ("inputs: {x: {values: [1], fill: 1}}", "give one of"),
    ],
)
def test_a_faulty_case_is_refused_with_its_line(text, said):
    with pytest.raises(PerfgateError, match=f"c:4: .*{said}"):
        load_config(f"{MODEL_CONFIG}    {text}".encode(), "c")


def test_cases_that_a_change_adds_are_compared_with_the_base(scripted):
    scripted.config(MODEL_CONFIG).write("net.onnx", "1000").branch().write("net.onnx", "5000")
    run = scripted.config(MODEL_CONFIG + NAMED).check()
    assert [(case["mode"], case["verdict"]) for case in run.result["cases"]] == [("paired", "fail")] * 3


def test_a_sweep_that_passes_prints_as_one_grid(scripted):
    scripted.config(MODEL_CONFIG + "    dims: {batch: [1, 8], length: [16, 32, 64]}").write("net.onnx", "1000")
    run = scripted.branch().write("net.onnx", "1010").check("--markdown", "report.md")
    assert "| `batch=8` | +1.0% | +1.0% | +1.0% |" in (scripted.root / "report.md").read_text("utf-8")
    assert [line.split() for line in run.out.splitlines()[:5]] == [
        ["PASS", "net", "6", "passed"],
        ["length", "16", "32", "64"],
        ["batch=1", "+1.0%", "+1.0%", "+1.0%"],
        ["batch=8", "+1.0%", "+1.0%", "+1.0%"],
        [],
    ]


def test_compare_sweeps_a_list_of_sizes(tmp_path):
    for name, layers in (("old", 1), ("new", 8)):
        onnx.save(stack(layers, rows="rows"), tmp_path / f"{name}.onnx")
    run = run_here("compare", "old.onnx", "new.onnx", "--dim", "rows=64,128", "--json", "-", cwd=tmp_path)
    cases = [(case["name"], case["verdict"], case["inputs"][0]["shape"]) for case in json.loads(run.out)["cases"]]
    assert cases == [("new.onnx[rows=64]", "fail", [64, 128]), ("new.onnx[rows=128]", "fail", [128, 128])]
