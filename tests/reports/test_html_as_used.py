"""The pages as a newcomer meets them: causes, filters, Back, a strict server and a history."""

import pytest
from msgspec.structs import replace

from perfgate.history_result import History, Point, Remark, Series, Step
from perfgate.normalize.reading import for_reading
from perfgate.normalize.reduce import normalize
from perfgate.normalize.source import NO_SOURCE, Where
from perfgate.normalize.summary import summarize
from perfgate.reports import junit, markdown, terminal
from perfgate.reports.html.page import render
from perfgate.result import CaseResult, Culprit, Suite
from perfgate.text import one_line
from perfgate.traces.trace import Node
from tests.reports.made_up import HOSTILE, case, op, result
from tests.traced import Call, trace_of

expect = pytest.importorskip("playwright.sync_api").expect

CULPRIT = Culprit(
    op="MatMul", module="blocks.*.attn", file="net.py", line=9, added_us=180, part=0.9, text="p = f(x)", layers=(3, 3)
)
WHERE = [Where("blocks.*.attn", "net.py", 9, 900, 1080), Where("blocks.*.ff", "net.py", 20, 50, 51)]
LEAD = "net.py:9 in blocks.*.attn (3 of 3) adds 180 µs of profiled time, 90% of the change."


def summary_of(trace):
    return replace(summarize([for_reading(normalize(trace, 0), "shape", NO_SOURCE)]), files=["my trace.json"])


def test_every_report_leads_with_the_line_and_the_page_unfolds_to_it(view):
    found = result(case(culprit=CULPRIT, where=WHERE), files=["old.onnx", "new.onnx"])
    page = view(found)
    assert (
        f"{LEAD}\np = f(x)" in page.inner_text(".case > summary") and page.inner_text(".files") == "old.onnx → new.onnx"
    )
    page.get_by_label("Filter: Modules").fill("net.py:9")
    assert page.locator(".modules .label").all_inner_texts() == ["blocks.*", "attn", "net.py:9"]
    assert f'message="{LEAD} latency: too slow"' in junit.render(found)
    assert "`net.py:9` in `blocks.*.attn` (3 of 3) adds 180 µs" in markdown.render(found).split("<details>")[0]


def test_one_run_has_no_spread_and_an_op_with_several_shapes_sorts_by_its_median(view):
    calls = [Call("Relu", 50), Call("Conv", 40, shape="float[1]"), Call("Conv", 40)]
    page = view(summary_of(trace_of([calls])))
    assert "spread" not in page.inner_text(".operators thead") and "p95" not in page.inner_text(".operators thead")
    page.locator(".operators thead").get_by_text("median").click()
    assert page.locator(".operators .label").all_inner_texts() == ["Conv", "Relu"]
    assert page.inner_text(".files") == "my trace.json"


def test_a_gpus_time_is_shown(view):
    trace = trace_of([[Call("aten::mm", 10)]])
    trace.add(Node("kernel", "aten::mm", "gpu", "float[8]", "gemm"), 1, 1500, 900_000)
    page = view(summary_of(trace))
    assert "900 µs" in page.locator(".operators", has_text="Device kernels").inner_text()
    assert "GPU's time" in page.inner_text(".waterfall")
    assert "shares are of all kernels' time" in page.inner_text(".waterfall h3")


def test_a_failure_stays_open_among_copies_of_an_error_and_the_filter_survives_back(view):
    errors = [
        CaseResult(name=f"e{n}", benchmark="e", verdict="error", mode="paired", error="no model") for n in range(12)
    ]
    page = view(result(*errors, case()))
    assert page.locator(".case[open] h2").all_inner_texts() == ["e0", "encoder"]
    page.get_by_label("Filter cases").fill("failed")
    page.goto("about:blank")
    page.go_back()
    expect(page.get_by_label("Filter cases")).to_have_value("failed")
    expect(page.locator(".case:visible h2")).to_have_text(["encoder"])


def test_under_jenkins_policy_it_is_readable_and_says_to_download_it(browser):
    policy = (
        "<meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; img-src 'self'; style-src 'self'\">"
    )
    page = browser.new_page()
    page.set_content(render(result(case(culprit=CULPRIT))).replace("<head>", f"<head>{policy}"))
    assert "Download the file" in page.inner_text(".unstyled") and LEAD in page.inner_text("main")
    assert "rgb(0, 0, 0)" not in page.locator("main rect").evaluate_all("all => all.map(e => getComputedStyle(e).fill)")
    page.close()


def test_a_click_on_a_step_opens_its_comparison(view):
    commits = [letter * 40 for letter in "abcd"]
    points = [
        Point(commit=commits[n], change=up, low=up - 0.01, high=up + 0.01, since=commits[0])
        for n, up in ((0, 0), (2, 0.1))
    ]
    step = Step(commit=commits[2], change=0.1, low=0.08, high=0.12, culprit=CULPRIT, subject=HOSTILE, comparison=case())
    marks = {"approvals": [Remark(commits[3], HOSTILE)], "broken": [Remark(commits[1], HOSTILE)]}
    series = [Series(name=HOSTILE, points=points, steps=[step], **marks), Series(name="other", error="nothing runs")]
    page = view(History(series=series, commits=commits, range="main"))
    assert not page.locator(".waterfall").is_visible() and not page.locator(".unstyled").is_visible()
    start, later = (each.bounding_box() for each in page.locator(".point").all())
    assert later["x"] > start["x"] and later["y"] < start["y"]
    page.locator(".jump circle").click()
    expect(page.locator(".found .waterfall")).to_contain_text("MatMul")
    assert one_line(HOSTILE) in page.inner_text(".found > summary") and page.locator("img").count() == 0


def test_skipped_and_removed_cases_can_be_found_by_name_reason_and_verdict(view):
    suite = Suite(name="s", skipped={f"t{n}": f"needs gpu {n}" for n in range(12)}, removed=["old"])
    page = view(result(case(), case("fine", verdict="pass"), suites=[suite]))
    page.get_by_label("Filter cases").fill("gpu 11")
    expect(page.locator(".case:visible")).to_have_text(["SKIPPED s[t11] needs gpu 11"])
    page.get_by_label("Filter cases").fill("")
    page.get_by_label("Verdict").select_option("removed")
    expect(page.locator(".case:visible b")).to_have_text(["s[old]"])
    page.get_by_label("Verdict").select_option("fail")
    expect(page.locator(".case:visible h2")).to_have_text(["encoder"])


def test_selecting_a_lines_name_leaves_the_case_open_and_backticks_stay_in_source(view):
    source = "x = f(`a`)"
    page = view(result(case(culprit=replace(CULPRIT, text=source), error=f"SyntaxError: {source}")))
    box = page.locator(".named").bounding_box()
    page.mouse.move(box["x"] + 1, box["y"] + 8)
    page.mouse.down()
    page.mouse.move(box["x"] + 60, box["y"] + 8, steps=3)
    page.mouse.up()
    assert page.evaluate("getSelection().toString()").startswith("net.py") and page.locator(".case[open]").count() == 1
    assert page.inner_text(".quote") == source and source in page.inner_text(".fault")


def test_failures_of_one_line_are_one_finding_with_one_short_command(view):
    def of_suite(name, size, **more):
        latency = replace(case().latency, change=size)
        return replace(case(f"s[{name}]", latency=latency, **{"culprit": CULPRIT} | more), benchmark="s", suite="s")

    slower = [of_suite(f"test_quote_{n}", 0.1 + n / 100) for n in range(30)]
    found = result(*slower, of_suite("test_query", 0, verdict="pass", checks=[], culprit=None))
    page = view(found)
    assert page.locator(".case[open] h2").all_inner_texts() == ["s[test_quote_29]"]
    front = markdown.render(found).split("<details>")[0]
    for report in (page.inner_text("main"), terminal.render(found), front):
        assert report.count("180 µs of profiled time") == 1 and "The same cause fails 29 more cases" in report
        assert "perfgate update -k 's[test_quote_*' --reason" in report


def test_shares_of_gains_and_losses_that_cancel_are_left_out(view):
    page = view(result(case(ops=[op("MatMul", "", 100, 500), op("Add", "", 500, 190)])))
    assert "MatMul" in page.inner_text(".waterfall") and "%" not in page.inner_text(".waterfall")


def test_a_trace_keeps_its_table_without_scripts_and_says_how_to_get_lines(view):
    page = view(summary_of(trace_of([[Call("Relu", 50)]])), java_script_enabled=False)
    assert "Relu\t1\t50" in page.inner_text(".operators table") and "with_stack=True" in page.inner_text("main")


def test_on_a_phone_a_tap_on_a_step_keeps_its_heading_in_sight(view):
    commits = [letter * 40 for letter in "ab"]
    points = [Point(commit=each, change=n / 10, low=0, high=0.2, since=commits[0]) for n, each in enumerate(commits)]
    step = Step(commit=commits[1], change=0.1, low=0.08, high=0.12, subject="long " * 80, comparison=case())
    history = History(series=[Series(name="one", points=points, steps=[step])], commits=commits, range="main")
    page = view(history, viewport={"width": 360, "height": 500})
    page.locator(".jump circle").click()
    expect(page.locator(".found .size")).to_be_in_viewport()


def test_the_footer_says_that_the_head_has_uncommitted_edits():
    assert "with uncommitted edits" in terminal.render(result(case(), has_uncommitted_changes=True))
    assert "uncommitted" not in terminal.render(result(case()))
