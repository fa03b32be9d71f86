"""A suite is identical only if nothing that it could use has changed, and a case is screened if it ran none of it."""

import pytest

from perfgate.judge.backstops import STATED_SHARE
from tests.repos import PROJECT


def mode_after(repo, path, settings=""):
    repo.config(f"benchmarks: {{net: {{asv: suite, {settings}}}}}").write("suite/times", "parse: 1000")
    return repo.write("lib/app.py", "").branch().write(path, "changed").check().case["mode"]


@pytest.mark.parametrize(
    ("path", "settings", "mode"),
    [
        ("README.md", "", "identical"),
        ("docs/logo.png", "", "identical"),
        ("lib/app.py", "", "paired"),
        ("lib/table.csv", "", "paired"),
        ("README.md", "build: 'true'", "paired"),
        ("tools/release.py", "sources: [lib, suite]", "identical"),
        ("lib/new.py", "sources: [lib, suite]", "paired"),
    ],
)
def test_which_changes_leave_a_suite_identical(scripted, path, settings, mode):
    assert mode_after(scripted, path, settings) == mode


@pytest.mark.parametrize("reads", ["open(root / 'docs/prompt.md').read()", "list((root / 'docs').iterdir())"])
def test_a_document_that_the_suite_uses_is_measured(live, reads):
    live.config("benchmarks: {net: {asv: suite, time_limit: 0.1s, budgets: {latency: {max_regression: 900%}}}}")
    source = f"import pathlib\nroot = pathlib.Path(__file__).parents[1]\n{reads}\ndef time_sum(): pass"
    live.write("suite/__init__.py", source).write("docs/prompt.md", "short").branch()
    assert live.write("docs/prompt.md", "long").write("docs/more.md", "").check().case["mode"] == "paired"


LIBRARY = """
SIZE = {size}
def edited(): return sum(range({edited}))
def moved(): return sum(range(900))
def sized(): return sum(range(SIZE))
"""
CASES = "import app\n" + "".join(f"def time_{name}(): app.{name}()\n" for name in ("edited", "moved", "sized"))


@pytest.mark.slow
def test_a_case_that_runs_no_changed_function_is_screened_and_still_timed(live):
    live.config("benchmarks: {net: {asv: suite, budgets: {latency: {max_regression: 300%}}}}")
    live.write("suite/__init__.py", CASES).write("app.py", LIBRARY.format(size=900, edited=900)).branch()
    cases = live.write("app.py", "import os\n" + LIBRARY.format(size=90_000, edited=901)).check().result["cases"]
    found = [case["checks"][0].get("reason") or case["verdict"] for case in cases]
    assert found == ["within_budget", "unaffected", "fail"]


@pytest.mark.posix
def test_a_product_that_holds_its_checkouts_path_does_not_prevent_a_screen(live):
    live.config("benchmarks: {net: {asv: suite, build: pwd > made, budgets: {latency: {max_regression: 900%}}}}")
    source = "import pathlib\n(pathlib.Path(__file__).parents[1] / 'made').read_text()\ndef time_sum(): sum(range(900))"
    live.write("suite/__init__.py", source).write(".gitignore", "made").write("app.py", "").branch()
    assert live.write("app.py", "import os").check().case["checks"][0]["reason"] == "unaffected"


@pytest.mark.parametrize(
    ("path", "settings", "reason"),
    [
        ("lib/app.py", "build: 'true'", "unaffected"),
        ("lib/kernel.c", "", "unaffected"),
        ("lib/kernel.c", "build: 'true'", "within_budget"),
        ("setup.py", "build: 'true'", "within_budget"),
        ("export.py", "build: true ./export.py", "within_budget"),
    ],
)
def test_every_case_gets_the_full_test_if_a_build_may_make_something_else(scripted, path, settings, reason):
    mode_after(scripted, path, settings)
    assert scripted.check().case["checks"][0]["reason"] == reason


@pytest.mark.slow
@pytest.mark.parametrize(("note", "mode"), [("same", "identical"), ("other", "paired")])
def test_an_export_that_differs_only_in_its_checkouts_path_is_identical(live, note, mode):
    export = f"""
        import os, sys; sys.path.append({str(PROJECT)!r})
        from tests.onnx_models import stack
        import onnx
        model = stack(1)
        model.graph.node[0].metadata_props.add(key="stack", value=os.path.abspath(open("note").read()))
        onnx.save(model, "net.onnx")
    """
    budgets = "budgets: {latency: {max_regression: 900%}}"
    live.config(f"benchmarks: {{net: {{model: net.onnx, build: python export.py, {budgets}}}}}")
    live.write("export.py", export).write("note", "same").write(".gitignore", "*.onnx").branch()
    run = live.write("note", note).write("README.md", "").check()
    assert (run.status, run.case["mode"]) == (0, mode)


def test_a_removed_cache_affects_the_cases_that_call_its_function(live):
    library = "from functools import cache\n{}\ndef moved(): return sum(range(9000))"
    live.config("benchmarks: {net: {asv: suite}}").write("suite/__init__.py", "import app\ndef time_it(): app.moved()")
    live.write("app.py", library.format("@cache")).branch()
    (check,) = live.write("app.py", library.format("")).check().case["checks"]
    assert (check["verdict"], check["low_confidence"]) == ("fail", pytest.approx(1 - 0.01 * STATED_SHARE))


@pytest.mark.slow
def test_a_case_that_needs_an_earlier_one_is_run_after_it(live):
    suite = """
        import app
        made = []
        def test_make(benchmark): benchmark(made.__setitem__, slice(None), [1])
        def test_use(benchmark): benchmark(app.edited, made[0])
    """
    live.config("benchmarks: {net: {pytest: test_it.py, budgets: {latency: {max_regression: 900%}}}}")
    live.write("test_it.py", suite).write("app.py", "def edited(n): return n + 1").branch()
    cases = live.write("app.py", "def edited(n): return n + 2").check().result["cases"]
    assert [case["checks"][0]["reason"] for case in cases] == ["unaffected", "within_budget"]


def test_a_case_says_why_it_got_the_full_test(scripted):
    scripted.config("benchmarks: {net: {asv: suite}}").write("suite/times", "edited: 1000\nsame: 1000\nslower: 1000")
    scripted.write("app.py", "").branch().write("app.py", "changed")
    cases = scripted.write("suite/times", "edited: 1000 # new\nsame: 1000\nslower: 2000").check().result["cases"]
    assert [case["notes"] for case in cases] == [
        ["Measured in full, as the change may affect it."],
        [],
        ["Measured in full, as its screen showed a difference."],
    ]
