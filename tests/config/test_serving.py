"""The keys of servers and load."""

import pytest

from perfgate.config.changes import setting_changes
from perfgate.config.load import load_config
from perfgate.config.loosened import loosened
from perfgate.errors import PerfgateError


def config(settings):
    return load_config(f"benchmarks: {{app: {{{settings}}}}}".encode(), "perfgate.yaml")


def served(more):
    return config(f"server: serve, request: {{path: /}}, {more}")


def test_a_body_is_typed_as_json():
    body = "{n: 16, t: 0.5, e: 1e-3, on: true, off: False, none: null, quoted: '16', list: [no, 010, 2026-01-01, -1]}"
    (request,) = config(f"server: serve, request: [{{json: {body}, headers: {{X: 1}}}}]").cases[0].benchmark.request
    assert request.headers == {"X": "1"} and repr(request.body) == repr(
        {"n": 16, "t": 0.5, "e": 0.001, "on": True, "off": False, "none": None, "quoted": "16"}
        | {"list": ["no", "010", "2026-01-01", -1]}
    )


def test_a_list_of_loads_makes_cases():
    assert [(case.name, case.load) for case in served("").cases] == [("app", {"clients": 1})]
    assert [case.name for case in served("load: {rate: [30/min, 5/s]}").cases] == ["app[rate=0.5]", "app[rate=5]"]
    swept = config("python: 'a.py:f', dims: {n: [2]}, load: {clients: [1, 8]}")
    assert [case.name for case in swept.cases] == ["app[clients=1,n=2]", "app[clients=8,n=2]"]


@pytest.mark.parametrize(
    ("more", "budgets"),
    [
        ("load: {clients: 8}", {"latency": 0.15, "throughput": 0.13}),
        ("budgets: {latency: {max_regression: 25%}}", {"latency": 0.25, "throughput": 0.2}),
        ("load: {rate: 5/s}", {"latency": 0.15, "mean": 0.3}),
    ],
)
def test_default_budgets(more, budgets):
    assert {rule.name: rule.value for rule in served(more).cases[0].rules} == budgets


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ("server: serve", "a server needs one client"),
        ("server: serve, python: 'a.py:f', request: {}", "a server needs one client"),
        ("server: serve, model: a.onnx, request: {}", "give exactly one of"),
        ("server: serve, request: {path: 'http://127.0.0.1/'}", "is not a path on the server"),
        ("server: serve, request: {json: 1, file: a}", "not both"),
        ("server: serve, request: {jsn: 1}", "Did you mean 'json'"),
        ("python: 'a.py:f', load: {clients: 2, rate: 1/s}", "exactly one of clients and rate"),
        ("python: 'a.py:f', load: {clients: 2}, cases: {a: {load: {rate: 1/s}}}", "yaml:1: load: give exactly one"),
        ("python: 'a.py:f', load: {clients: 0}", "greater than or equal to 1"),
        ("python: 'a.py:f', load: {rate: 0/s}", "greater than 0"),
        ("python: 'a.py:f', load: {clients: 2}, dims: {clients: 1}", "Rename the dimension"),
        ("python: 'a.py:f', budgets: {errors: {max: 100%}}", "could never fail"),
    ],
)
def test_mistakes(settings, said):
    with pytest.raises(PerfgateError, match=said):
        config(settings)


def test_a_lighter_load_and_allowed_failures_are_shown():
    base, head = served("load: {clients: 8}"), served("load: {clients: 1}, budgets: {errors: {max: 5%}}")
    assert list(loosened(head, base)) == ["app: no longer runs with clients=8", "app: 5% of requests may now fail"]
    assert setting_changes(head.cases[0], base.cases[0]) == {"load.clients": "8 → 1"}


def test_a_model_ignores_load_with_a_warning():
    found = config("model: a.onnx, load: {clients: [1, 8]}")
    assert [case.load for case in found.cases] == [{}] and "`load` does not apply to a model" in found.warnings[0]
