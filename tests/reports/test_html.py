import os
import subprocess
import sys

import onnx
import pytest
from msgspec.structs import replace

from benchmarks.models import layer_stack
from perfgate.reports.html.page import render
from perfgate.reports.json_file import read_result
from perfgate.result import Result
from perfgate.text import one_line
from tests.reports.made_up import HOSTILE, OPS, POOL, case, check, every_state, hostile_result, op, result, trace

expect = pytest.importorskip("playwright.sync_api").expect

PHONE = {"width": 375, "height": 700}


def labels(page):
    return page.locator(".operators").first.locator(".label").all_inner_texts()


def amounts(page):
    """The steps of the waterfall, and then its total."""
    return page.locator(".step").evaluate_all("steps => steps.map(step => Number(step.dataset.us))")


def open_everything(page):
    for _ in range(2):  # A case may hold more that is folded.
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        page.wait_for_function("() => !document.querySelector('template')")
    expect(page.locator(".browsable > script")).to_have_count(0)


def test_the_verdict_culprit_and_next_step_need_no_script(view):
    passing = [case(f"fine{number}", verdict="pass") for number in range(12)]
    page = view(result(*passing, case()), java_script_enabled=False)
    assert "FAIL 1 failed, 12 passed" in page.inner_text("h1")
    first = page.locator(".case").first.inner_text()
    assert "Most added: MatMul float[8,384] → float[8,1536] +180 µs, 90% of the change" in first
    assert 'perfgate update -k encoder --allow 12% --reason "..."' in first
    headlines = page.locator(".case > summary").all_inner_texts()
    assert len(headlines) == 13
    assert all("+10.0% (+8.0% … +12.0%)" in headline for headline in headlines)


def test_every_state_is_told_in_words(view):
    page = view(every_state())
    open_everything(page)
    text = page.inner_text("main")
    said = [
        *("ERROR", "FAIL", "INCONCLUSIVE", "ACCEPTED", "PASS", "no model\nat all", "a shard is missing"),
        *("latency 5% → 50%", "a busy machine", "Approved: wider", "approved +20%", "lost fusion: Gelu", "a note"),
        *("limit 600 MB", "perfgate.yaml:9", "against stored timings", "new, not compared", "identical"),
        *("some processor", "a" * 40, "b" * 40, "25% waiting", "base 2\t2.01 ms"),
    ]
    assert [words for words in said if words not in text] == []
    assert "FAIL memory: too slow" in page.locator(".case > summary", has_text="heavy").inner_text()
    assert [word for word in ("None", "nan", "null", "undefined") if word in text] == []


def test_a_result_without_cases_gives_its_error(view):
    page = view(Result(verdict="error", errors=["no config"]))
    assert "ERROR no cases" in page.inner_text("h1")
    assert page.inner_text(".fault") == "Error: no config"


def test_the_policy_refuses_any_other_script(browser):
    page = browser.new_page()
    page.set_content(render(result()).replace("<main>", "<main><script>window.ran = true</script>"))
    assert page.evaluate("window.ran") is None
    assert page.get_attribute("[http-equiv]", "content").startswith("default-src 'none';")
    page.close()


def test_an_interval_is_drawn_between_its_budget_and_its_approval(view):
    page = view(result(case(checks=[check(allowed=0.2)])))
    budget, interval, approved = (
        page.locator(f".{name}").bounding_box() for name in ("budget", "interval", "approved")
    )
    per_point = (approved["x"] - budget["x"]) / 15
    assert interval["x"] == pytest.approx(budget["x"] + 3 * per_point, abs=2)
    assert interval["width"] == pytest.approx(4 * per_point, abs=2)


def test_the_waterfall_sums_to_the_profiled_change_without_kernels(view):
    page = view(result(case()))
    assert amounts(page) == [180, 40, -30, 1, 9, 200]
    assert "gemm_kernel" in page.inner_text(".beside")
    *_, last, total = (bar.bounding_box() for bar in page.locator(".step .bar").all())
    assert last["x"] + last["width"] == pytest.approx(total["x"] + total["width"], abs=1)


def test_an_operator_called_other_is_not_taken_for_the_remainder(view):
    assert amounts(view(result(case(ops=[op("other", "", 10, 60), op("Add", "", 10, 30)])))) == [50, 20, 9, 79]


def test_the_table_sorts_by_value_and_by_name(view):
    page = view(result(case()))
    assert labels(page) == ["MatMul", "Conv", "Add"]
    for heading, order in (("head", "MatMul Add Conv"), ("head", "Conv Add MatMul"), ("op", "Add Conv MatMul")):
        page.locator(".operators thead").first.get_by_text(heading, exact=True).click()
        assert labels(page) == order.split()
    assert page.locator("[aria-sort=ascending]").inner_text() == "op"


def test_the_keyboard_unfolds_an_op_down_to_its_nodes(view):
    page = view(result(case()))
    page.locator(".operators tbody button").first.focus()
    for key in ("Enter", "Tab", "Space"):
        page.keyboard.press(key)
    assert labels(page)[:4] == ["MatMul", "float[8,384] → float[8,1536]", "MatMul/first", "MatMul/second"]
    assert page.locator(".depth-2").first.locator("td").all_inner_texts() == [
        "1",
        "675 µs",
        "810 µs",
        "+135 µs",
        "+20.0%",
    ]
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    assert labels(page) == ["MatMul", "Conv", "Add"]


def test_the_filter_opens_the_way_to_what_matches(view):
    page = view(result(case()))
    search = page.get_by_label("Filter: Operators")
    search.fill("SECOND 64] -> float")
    assert labels(page) == ["MatMul", "float[8,64] → float[8,64]", "MatMul/second"]
    search.fill("no such thing")
    assert page.get_by_role("status").first.inner_text() == "Nothing matches"
    search.fill("")
    assert labels(page) == ["MatMul", "Conv", "Add"]


def test_nodes_that_a_stored_baseline_lacks_are_not_shown_as_new(view):
    page = view(result(case(ops=[replace(OPS[1], base_nodes=[])], mode="stored")))
    page.get_by_label("Filter: Operators").fill("first")
    assert page.locator(".depth-2 td").all_inner_texts() == ["1", "", "810 µs", "", ""]


def test_hostile_names_stay_text(view):
    page = view(hostile_result())
    open_everything(page)
    last = page.locator(".case").last
    last.get_by_label("Filter: Operators").fill("first")
    shown = one_line(HOSTILE)
    assert last.locator("h2").inner_text() == shown
    assert last.locator(".operators .label").last.inner_text() == f"{shown}/first"
    assert (page.locator(".case").count(), page.locator("img").count(), page.locator("script").count()) == (11, 0, 1)


@pytest.mark.parametrize("make", [every_state, hostile_result, lambda: trace(HOSTILE, "x" * 300, HOSTILE)])
def test_nothing_scrolls_sideways_on_a_phone(view, make):
    page = view(make(), viewport=PHONE)
    open_everything(page)
    assert page.locator("html, .scroller").evaluate_all("all => all.every(e => e.scrollWidth <= e.clientWidth)")


def test_the_colours_follow_the_system(view):
    page = view(result(case()))
    red_of = "name => parseInt(getComputedStyle(document.body)[name].slice(4))"
    assert page.evaluate(red_of, "color") < 64 < 192 < page.evaluate(red_of, "backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(red_of, "backgroundColor") < 64 < 192 < page.evaluate(red_of, "color")


def test_many_cases_are_built_only_when_opened(view):
    page = view(result(*(case(f"model{number}") for number in range(200))))
    assert page.locator("*").count() < 8000
    page.get_by_label("Filter cases").fill("model199")
    page.locator(".case:visible > summary").click()
    expect(page.locator(".case:visible .operators .label").first).to_have_text("MatMul")


def test_many_groups_are_shown_a_few_at_a_time(view):
    page = view(result(case(ops=[op("MatMul", f"float[{n}]", 10, 5010 - n, head_pool=POOL) for n in range(5000)])))
    page.locator(".operators tbody button").click()
    assert page.get_by_role("status").first.inner_text() == "80 of 5,001"
    assert page.locator("*").count() < 1200
    page.get_by_role("button", name="Show more").click()
    page.locator(".operators tbody button").last.click()
    assert labels(page)[159:161] == ["float[158]", "MatMul/first"]
    page.locator(".operators tbody button").first.click()
    assert labels(page) == ["MatMul"]


def test_the_filter_finds_a_name_that_is_also_a_heading(view):
    page = view(result(case(ops=[op("head", "", 10, 60), op("Add", "", 10, 30)])))
    page.get_by_label("Filter: Operators").fill("head")
    assert labels(page) == ["head"]


@pytest.mark.parametrize(
    ("summary", "path"),
    [
        pytest.param(trace(op=""), ["CPUExecutionProvider", "conv1"], id="provider"),
        pytest.param(trace(median_us=None), ["Conv", "conv1"], id="op"),
        pytest.param(trace(shape="float[1]"), ["Conv", "float[1]", "conv1"], id="shape"),
        pytest.param(trace(shape="float[1]", node="conv1"), ["Conv", "float[1]", "conv1"], id="node"),
    ],
)
def test_a_trace_unfolds_however_it_was_grouped(view, summary, path):
    page = view(summary)
    page.get_by_label("Filter: Operators").fill("conv1")
    assert labels(page) == path
    assert amounts(page) == [30, 20, 50]
    assert ("median" in page.inner_text(".operators thead")) == (summary.ops[0].median_us is not None)
    assert "a gap" in page.inner_text(".notice")


@pytest.mark.slow
def test_a_real_comparison_and_a_real_profile(view, tmp_path):
    def perfgate(*arguments):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("GITHUB_")}
        command = [sys.executable, "-m", "perfgate", *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode in (0, 1), done.stderr

    onnx.save(layer_stack(4), tmp_path / "base.onnx")
    onnx.save(layer_stack(4, in_double=4), tmp_path / "head.onnx")
    perfgate(
        "compare",
        "base.onnx",
        "head.onnx",
        "--time-limit",
        "2s",
        "--keep-traces",
        "traces",
        "--json",
        "out.json",
        "--html",
        "out.html",
    )
    page, profiled = view(tmp_path / "out.html"), read_result(tmp_path / "out.json").cases[0].profiled
    *steps, total = amounts(page)
    assert sum(steps) == pytest.approx(total) == profiled.head_us - profiled.base_us
    assert sorted(labels(page)) == ["Cast", "MatMul", "Tanh"]

    perfgate("show", min((tmp_path / "traces").rglob("*head*.json*")), "--by", "node", "--html", "profile.html")
    page = view(tmp_path / "profile.html")
    *steps, total = amounts(page)
    assert sum(steps) == pytest.approx(total)
    page.get_by_label("Filter: Operators").fill("layer3/matmul")
    assert labels(page) == ["MatMul", "float[112,128] → float[112,128]", "layer3/MatMul_0"]
