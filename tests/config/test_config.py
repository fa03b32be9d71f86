import json

import jsonschema
import pytest
import yaml

from perfgate.config.budgets import OpBudget
from perfgate.config.load import load_config
from perfgate.config.loosened import loosened
from perfgate.config.rules import selects
from perfgate.config.schema import json_schema
from perfgate.errors import PerfgateError
from perfgate.units import parse_percent, parse_size, parse_time
from tests.repos import PROJECT

CLEAN = """\
defaults:
  threads: 2
  budgets: {latency: {max: 12ms}}
benchmarks:
  encoder:
    model: models/encoder.onnx
    dims: {batch_size: [1, 8], sequence_length: 128}
    budgets:
      latency: {max_regression: 3%}
      ops:
        - {op: Cast, max_count: 0}
"""
SMALL = "benchmarks:\n  net:\n    model: m.onnx\n"


def load(text):
    return load_config(text if isinstance(text, bytes) else text.encode(), "perfgate.yaml")


def rules(config):
    return {rule.name: rule.value for rule in config.cases[0].rules}


def test_the_smallest_config_gets_one_thread_and_a_latency_budget():
    assert load(SMALL).benchmarks["net"].threads == 1
    assert rules(load(SMALL)) == {"latency": 0.05}
    assert rules(load("benchmarks: {a: {traces: x.json}}")) == {"latency": 0.10}


def test_other_budgets_keep_the_default_one():
    config = load(SMALL + "    budgets: {latency: {max: 1ms}, memory: {max: 1MB}}")
    assert rules(config) == {"latency": 0.05, "latency max": 1000, "memory max": 1e6}


def test_defaults_merge_and_lists_of_sizes_make_cases():
    config = load(CLEAN)
    assert [case.name for case in config.cases] == ["encoder[batch_size=1]", "encoder[batch_size=8]"]
    assert config.cases[1].dims == {"batch_size": 8, "sequence_length": 128}
    assert rules(config) == {"latency": 0.03, "latency max": 12000, "ops op=Cast max_count": 0}
    assert [rule.line for rule in config.cases[0].rules] == [9, 3, 11]


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("3%", "3 %").replace("12ms", "12\u00a0ms"),
        CLEAN.replace("12ms", "0.012s"),
        CLEAN.replace("12ms", "12000 \u00b5s"),
        CLEAN.replace("12ms", "12000\u03bcs"),
        CLEAN.replace("models/", ".\\models\\"),
        CLEAN.rstrip(),
    ],
)
def test_a_config_as_people_save_it_is_the_clean_one(saved):
    assert load(saved) == load(CLEAN)


def test_anchors_and_merges_work():
    config = load("x-base: &base {model: a.onnx, threads: 4}\nbenchmarks:\n  a: *base\n  b: {<<: *base, threads: 2}")
    assert [(each.model, each.threads) for each in config.benchmarks.values()] == [("a.onnx", 4), ("a.onnx", 2)]


def test_names_and_arguments_stay_text():
    config = load("benchmarks:\n  on: {command: [run, 010, yes]}\n  1.10: {model: m.onnx}\n  null: {model: m.onnx}")
    assert list(config.benchmarks) == ["on", "1.10", "null"]
    assert config.benchmarks["on"].command == ["run", "010", "yes"]


@pytest.mark.parametrize(
    ("extra", "line", "said"),
    [
        ("    thread: 2", 4, "unknown key 'thread'. Did you mean 'threads'?"),
        ("    budgets:\n      latncy: {}", 5, "Did you mean 'latency'?"),
        ("    budgets:\n      latency:\n        max_regression: 5", 6, "5% or 500%?"),
        ("    budgets:\n      latency:\n        max_regression: 2,5%", 6, "comma"),
        ("    budgets: {latency: {max_regression: 2,5%}}", 4, "decimal comma. Write 2.5%"),
        ("    budgets: {latency: {max: 5%}}", 4, "is not a time"),
        ("    budgets: {latency: {max_regression: -5%}}", 4, "of zero or more"),
        ("    budgets:\n      ops:\n        - {op: A, max_count: 0}\n        - {op: B}", 7, "sets no limit"),
        (
            "    budgets:\n      ops:\n        - {op: A, max_count: 0}\n        - {op: A, max_count: 1}",
            7,
            "repeats line 6",
        ),
        ("    budgets: {ops: [{op: *, max_count: 0}]}", 4, "needs quotes"),
        ("    budgets: {ops: [{shape: 1x64, max_count: 0}]}", 4, "is not a shape"),
        ("    options: {graph_optimization: disabled}", 4, "Did you mean 'disable'?"),
        ("    options: {graph_optimisation: all}", 4, "Did you mean 'graph_optimization'?"),
        ("    threads: many", 4, "not 'many'"),
        ("    dims: {n: []}", 4, "dims.n"),
        ("    inputs: {x: {fill: 1, range: [0, 2]}}", 4, "give one of"),
        ("    model: other.onnx", 4, "duplicate key 'model', first on line 3"),
        ("\tthreads: 2", 4, "tab"),
        ("    threads:\u00a02\n    noise: 1%", 4, "no-break space"),
        ("<<<<<<< HEAD", 4, "merge-conflict"),
        ("    command: [x]", 2, "exactly one of model, python, command, traces, pytest"),
        ("    runtime: tflite", 2, "needs `library:`"),
        ("  NET: {model: m.onnx}", 4, "only in case"),
        ("false_alarm_rate: 0%", 4, "between 0% and 50%"),
    ],
)
def test_an_error_gives_the_line_and_the_fix(extra, line, said):
    with pytest.raises(PerfgateError) as caught:
        load(SMALL + extra)
    assert str(caught.value).startswith(f"perfgate.yaml:{line}: ")
    assert said in str(caught.value)


ALIAS_BOMB = "x-0: &a0 [x, x]\n" + "".join(f"x-{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "no `benchmarks:`"),
        (SMALL.encode() + "# é".encode("cp1252") * 2, "Save the file as UTF-8"),
        ("#" * (2 << 20), "over the limit of 1 MiB"),
        (ALIAS_BOMB, "aliases expand past the limit"),
        ("x-a: " + "[" * 50_000, "nests deeper"),
        ("x-a: &a [*a]", "contains itself"),
        (SMALL + "    dims:\n" + "".join(f"      d{n}: [1, 2, 3, 4]\n" for n in range(30)), "10,000 cases"),
    ],
    ids=["empty", "cp1252", "size", "aliases", "depth", "cycle", "cases"],
)
def test_a_file_that_cannot_be_a_config_is_refused(text, said):
    with pytest.raises(PerfgateError, match=said):
        load(text)


def test_units():
    assert (parse_percent("2.5 %"), parse_time("1.5s"), parse_time("2 min")) == (0.025, 1.5e6, 120e6)
    assert (parse_size("600MB"), parse_size("1 GiB")) == (600e6, 2**30)


def test_k_selects_by_benchmark_case_or_wildcard():
    config = load(CLEAN + "  other: {model: m.onnx}")
    assert [len(config.select([k])) for k in ("encoder", "encoder[batch_size=8]", "*e*")] == [2, 1, 3]
    with pytest.raises(PerfgateError, match="Did you mean 'encoder'"):
        config.select(["encodr"])


@pytest.mark.parametrize(
    ("pattern", "fits"),
    [("float[1,64,*,*]", True), ("[1, 8]", True), ("*[1,8]", True), ("float[1,*]", False), ("int[1,8]", False)],
)
def test_a_shape_pattern_fits_any_one_tensor(pattern, fits):
    budget = OpBudget(shape=pattern, max_count=0)
    assert selects(budget, "op", "Conv", "", "float[1,64,7,7] -> uint[1,8]") is fits


def test_all_that_a_change_loosens_is_listed():
    base = load(CLEAN + "  gone: {model: g.onnx}\n  old: {model: r.onnx}")
    loose = CLEAN.replace("3%", "9%").replace("[1, 8]", "[1]").replace("Cast", "Erf").replace("12ms", "11ms")
    assert list(loosened(load(loose + "  renamed: {model: r.onnx}"), base)) == [
        "gone: benchmark removed",
        "encoder: no longer runs with sequence_length=128, batch_size=8",
        "encoder: budget 'latency' loosened from 3% to 9%",
        "encoder: budget 'ops op=Cast max_count' (0) removed",
    ]


def test_the_json_schema_is_current_and_agrees_with_the_loader():
    schema = json.loads((PROJECT / "configs/perfgate.schema.json").read_bytes())
    assert schema == json_schema()
    jsonschema.validate(yaml.safe_load(CLEAN), schema)
    for wrong in (CLEAN.replace("threads", "thread"), CLEAN.replace("3%", "3")):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(yaml.safe_load(wrong), schema)
