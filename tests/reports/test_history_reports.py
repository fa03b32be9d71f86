"""A history on the page and in a terminal."""

from itertools import combinations

import pytest
from msgspec.structs import replace
from rich.console import Console

from perfgate.history_result import History, Point, Remark, Series, Step
from perfgate.reports.history_text import for_a_terminal
from perfgate.result import Culprit
from tests.reports.made_up import case, overlap

expect = pytest.importorskip("playwright.sync_api").expect

COMMITS = [f"{number:07}" * 5 for number in range(100)]
SUBJECT = "Replace the handwritten attention with the library's fused kernel"
CULPRIT = Culprit(op="Softmax", file="src/network/layers.py", line=9, added_us=180, text="p = f(x)", is_edited=True)


def step(number, change):
    facts = {"subject": SUBJECT, "culprit": CULPRIT, "comparison": case(), "before": COMMITS[number - 1]}
    return Step(
        commit=COMMITS[number], change=change, low=change - 0.01, high=change + 0.01, date="2026-02-01", **facts
    )


def history(*steps, **more):
    points = [Point(commit=COMMITS[10], change=0, low=0, high=0, since=COMMITS[10], date="2026-01-10")]
    for each in steps:
        level = points[-1].change + each.change
        points.append(replace(points[0], commit=each.commit, change=level, low=level - 0.01, high=level + 0.01))
    series = Series(name="net", points=points, steps=list(steps), **more)
    return History(series=[series], commits=COMMITS, range="main", first_date="2026-01-01", last_date="2026-03-31")


def test_the_axis_ends_at_the_ends_of_the_range(view):
    ends = view(history(step(50, 0.1))).locator(".across text").all_text_contents()
    assert ends == ["0000000 · 2026-01-01", "0000099 · 2026-03-31"]


def test_no_two_labels_overlap(view):
    steps = [
        step(number, size) for number, size in zip(range(50, 56), (0.02, 0.03, -0.02, 0.02, 0.9, -0.02), strict=True)
    ]
    page = view(history(*steps, broken=[Remark(COMMITS[number], "it fails") for number in range(70, 76)]))
    boxes = [each.bounding_box() for each in page.locator(".jump text, .mark text:not(:empty)").all()]
    assert len(boxes) >= 6 and "+90" in page.locator(".chart").first.text_content()
    assert not any(overlap(*pair) for pair in combinations(boxes, 2))


def test_the_line_ends_before_a_broken_tip(view):
    page = view(history(step(50, 0.1), broken=[Remark(COMMITS[70], "it fails")]))
    line = page.locator(".level").bounding_box()
    assert line["x"] + line["width"] < page.locator(".broken circle").bounding_box()["x"]


def test_an_approval_without_a_step_is_written_out(view):
    found = history(approvals=[Remark(COMMITS[40], "A wider model")])
    assert "Approved: A wider model (0000040)." in view(found).inner_text("main section")


def test_a_suites_history_folds_the_cases_without_steps_and_has_a_filter(view):
    found = history(step(50, 0.1))
    flat = [replace(history().series[0], name=f"flat{number}") for number in range(12)]
    page = view(replace(found, series=[*flat, *found.series]))
    assert page.locator("main > .case[open] h2").all_inner_texts() == ["net"]
    page.get_by_label("Filter cases").fill("flat11")
    assert page.locator(".case:visible h2").all_inner_texts() == ["flat11"]


def test_a_change_that_is_too_noisy_has_its_subject_a_mark_and_advice(view):
    found = history(undecided=[step(40, 0.04)])
    assert SUBJECT in for_a_terminal(found) and "raise --time-limit" in for_a_terminal(found)
    assert view(found).locator(".mark.undecided text").text_content() == "?"


def test_a_speed_up_does_not_quote_the_old_line_as_current(view):
    found = history(step(50, -0.1))
    summary = view(found).inner_text(".found > summary")
    assert "Before this commit, src/network/layers.py:9 took" in summary and "The line was: p = f(x)" in summary
    assert "layers.py:9 in 0000049" in for_a_terminal(found)


def test_a_narrow_terminal_breaks_no_word():
    found = history(replace(step(50, 0.1), approval_reason="It is more accurate on the longest recordings"))
    narrow = for_a_terminal(found, Console(width=80, color_system=None))
    assert max(map(len, narrow.splitlines())) <= 80
    assert {*SUBJECT.split(), "src/network/layers.py:9", "recordings", "2026-02-01"} <= set(narrow.split())


def test_the_newest_broken_commit_is_never_pushed_out():
    broken = [Remark(COMMITS[number], f"fault {number}") for number in range(20, 30)]
    assert "0000029, as fault 29" in for_a_terminal(history(broken=broken))


def test_with_scripts_off_a_step_opens_or_says_why_not(view):
    page = view(history(*(step(number, 0.1) for number in range(20, 80, 10))), java_script_enabled=False)
    page.locator(".jump circle").last.click()
    expect(page.locator(".found .waterfall").last).to_be_visible()
    page.locator(".found > summary").first.click()
    assert "needs scripts" in page.locator(".found").first.inner_text()
