"""A whole suite is identical only if nothing that it could use has changed."""

import pytest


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
