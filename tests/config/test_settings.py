"""No setting changes, or is ignored, without a word."""

import pytest

from perfgate.config.changes import NOT_SHOWN, setting_changes
from perfgate.config.load import load_config
from perfgate.config.schema import Benchmark


def config(benchmarks, defaults="{}"):
    return load_config(f"defaults: {defaults}\nbenchmarks:\n  {benchmarks}".encode(), "c.yaml")


def test_more_items_cannot_hide_a_slower_model(scripted):
    text = "benchmarks: {net: {model: net.onnx, budgets: {latency: {max_regression: 900%}, throughput: {min: 500/s}}"
    scripted.config(text + ", items: 1}}").write("net.onnx", "1000").branch().write("net.onnx", "4000")
    assert scripted.check().status == 1
    run = scripted.config(text + ", items: 10}}").check()
    assert run.status == 0 and "items: 1 → 10" in run.out and "can hide a slower model" in run.err


def test_a_changed_build_is_shown(scripted):
    text = "benchmarks: {{net: {{model: out.onnx, build: echo {} > out.onnx}}}}"
    run = scripted.config(text.format(1000)).branch().config(text.format(999)).check()
    assert run.status == 0 and "build: echo 1000 > out.onnx → echo 999 > out.onnx" in run.out


def test_every_key_is_shown_unless_it_is_listed_as_irrelevant():
    (base,) = config("net: {model: a.onnx}").cases
    for key in Benchmark.model_fields.keys() - NOT_SHOWN - {"dims", "load"}:  # Each case has its own.
        value = {"x": 1} if key in ("inputs", "options") else "other"
        head = type(base)("net", base.benchmark.model_copy(update={key: value}), {}, base.rules)
        assert [changed.split(".")[0] for changed in setting_changes(head, base)] == [key]


@pytest.mark.parametrize(
    ("settings", "key", "noun"),
    [
        ("command: bench, inputs: {x: {fill: 1}}", "inputs", "command"),
        ("python: 'b.py:setup', runtime: litert", "runtime", "Python benchmark"),
        ("traces: t.json, build: make", "build", "set of traces"),
        ("model: m.onnx, part: 2", "part", "model"),
        ("command: bench, cases: {big: {threads: 4}}", "threads", "command"),
    ],
)
def test_a_key_of_another_kind_is_named(settings, key, noun):
    (warning,) = config(f"net: {{{settings}}}").warnings
    assert warning == f"c.yaml:3: `{key}` does not apply to a {noun}, so 'net' ignores it."


def test_a_default_need_only_suit_one_benchmark():
    assert config("a: {command: bench}\n  b: {model: m.onnx}", "{threads: 2}").warnings == []
    (warning,) = config("a: {command: bench}\n  b: {command: other}", "{threads: 2}").warnings
    assert warning.startswith("c.yaml:1: `threads`")


@pytest.mark.parametrize("words", [["check", "--baseline", "main"], ["update"], ["history", "main"]])
def test_every_command_warns_once_and_goes_on(scripted, words):
    scripted.config("benchmarks: {net: {command: [bench, times], threads: 2}}").write("times", "1000").branch()
    run = scripted.run(*words)
    assert (run.status, run.err.count("`threads` does not apply")) == (0, 1), run
