"""Every report ranks and headlines a case by the check that decided it, and the page's parts agree with its words."""

from itertools import combinations

import pytest
from msgspec.structs import replace

from perfgate.github.step import annotations
from perfgate.judge import checks
from perfgate.measures import Measures
from perfgate.normalize.source import Where
from perfgate.reports import junit, markdown, terminal
from perfgate.result import CaseResult, ExactChange, Latency, Profiled, Sweep
from tests.reports.made_up import case, check, op, overlap, result

QUICKER = Latency(base_us=2000, head_us=1948, change=-0.026, low=-0.04, high=-0.01)
LATE = check(name="first_item", budget=0.3, value=2.82, low=2.7, high=2.9)
STREAM = case("stream", latency=QUICKER, checks=[check(verdict="pass", value=-0.026), LATE])
OTHERS = [case(f"other{number}") for number in range(10)]


def middle(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2


def test_the_failed_check_gives_the_rank_and_the_headline(view):
    found, headline = result(*OTHERS[:8], STREAM, *OTHERS[8:]), ["+282% (+270% … +290%)", "budget +30%"]
    page = view(found)
    assert page.locator(".case h2").first.inner_text() == "stream"
    assert page.locator(".headline").first.locator("span").all_inner_texts() == [
        "first_item",
        *headline,
        "latency -2.6%",
    ]
    assert [line for line in terminal.render(found).splitlines() if line.startswith("FAIL")][-1].startswith(
        "   ".join(["FAIL  stream", "first_item", *headline])
    )
    assert markdown.render(found).split("\n\n")[1].startswith(" · ".join(["❌ `stream` first&#95;item", *headline]))
    assert "FAIL  stream   first_item   +282%" in junit.render(found)
    assert "stream first_item" in annotations(found).splitlines()[0]


def test_a_failed_latency_is_still_listed_under_a_worse_measure():
    text = terminal.render(result(case(checks=[check(), LATE])))
    assert "encoder   first_item" in text and "FAIL  latency: too slow" in text


@pytest.mark.parametrize(
    ("failed", "label"),
    [
        (check(name="throughput", budget=0.1, value=0.4, low=0.35, high=0.45), "budget -10%"),
        (check(name="throughput min", unit="rate", budget=9000, value=5060, low=5000, high=5100), "at least 9,000/s"),
    ],
)
def test_a_failing_throughput_lies_in_the_shaded_zone_on_the_left(view, failed, label):
    gauge = view(result(case(checks=[failed]))).locator(".gauge")
    zone, dot = gauge.locator(".beyond").bounding_box(), middle(gauge.locator(".estimate"))
    assert zone["x"] < dot < zone["x"] + zone["width"] <= middle(gauge.locator(".budget")) + 1
    assert label in gauge.text_content()


def test_a_summary_puts_failures_first_and_names_the_rest(view):
    checks = [check(verdict="inconclusive"), *(check(name=name) for name in ("mean", "p95", "p99", "memory"))]
    found = result(case(checks=checks))
    findings = view(found).locator(".finding").all_inner_texts()
    assert [each.split()[0] for each in findings] == ["FAIL"] * 3 + ["And"] and "memory (fail)" in findings[-1]
    assert "And 2 more checks: memory (fail)" in markdown.render(found)


def test_the_filters_find_what_the_page_prints_and_say_if_nothing_matches(view):
    where = [Where(f"blocks.*.{part}", "net.py", line, 10, 20) for part, line in (("attn", 9), ("ff", 20))]
    served = case("served", checks=[check(), check(name="throughput", verdict="pass")])
    page = view(result(case(where=where), served, *OTHERS))
    page.get_by_label("Filter: Modules").fill("blocks.*.attn")
    assert page.locator(".modules .label").all_inner_texts() == ["blocks.*", "attn"]
    for words, names, status in (
        ("blocks.*.attn", ["encoder"], "1 of 12 cases"),
        ("throughput", ["served"], "1 of 12 cases"),
        ("absent", [], "No case matches"),
    ):
        page.get_by_label("Filter cases").fill(words)
        assert (page.locator(".case:visible h2").all_inner_texts(), page.inner_text("#cases-found")) == (names, status)


def at_size(size, base_us, slowdown=1.0):
    latency = Latency(base_us=base_us, head_us=base_us * slowdown, change=slowdown - 1, low=0, high=2)
    sizes = {"sweep": Sweep("net", {"n": size}), "samples": {"head": [Measures(1)]}}
    return case(f"net[n={size}]", latency=latency, verdict="fail" if slowdown > 1 else "pass", **sizes)


def test_a_sweep_is_plotted_against_its_size(view):
    plot = view(result(at_size(64, 6400, 2), at_size(1, 100), at_size(8, 800))).locator(".curves")
    base, head = ([each.bounding_box() for each in plot.locator(f".{side} circle").all()] for side in ("base", "head"))
    assert "median latency against n" in plot.inner_text() and plot.locator(".fail circle").count() == 1
    assert base[0]["x"] < base[1]["x"] < base[2]["x"] and head[2]["y"] < base[2]["y"] < base[1]["y"] == head[1]["y"]


def test_a_flat_sweep_is_drawn_flat_and_its_sizes_in_full(view):
    plot = view(result(at_size(1, 1000), at_size(1048576, 1001))).locator(".curves")
    one, other = (each.bounding_box()["y"] for each in plot.locator(".head circle").all())
    assert abs(one - other) < 1 and "1,048,576" in plot.inner_text()


def test_a_servers_plot_marks_failed_loads_and_prints_no_label_over_another(view):
    def under(clients):
        samples = {side: [Measures(2000, throughput=100 + clients)] for side in ("base", "head")}
        load = {"clients": clients}
        verdict = "fail" if clients == 8 else "pass"
        return case(f"app[{clients}]", verdict=verdict, load=load, sweep=Sweep("app", load), samples=samples)

    plot = view(result(*map(under, (1, 2, 4, 8)))).locator(".curves")
    boxes = [each.bounding_box() for each in plot.locator(".head text").all()]
    assert "against throughput" in plot.inner_text() and plot.locator(".fail circle").count() == 1
    assert boxes and not any(overlap(*pair) for pair in combinations(boxes, 2))


def test_failures_come_before_the_approval_command_and_the_plots(view):
    page = view(result(at_size(1, 100), at_size(8, 800), *OTHERS[:2]))
    parts = page.locator("main > :is(.case, .advice, .curves)").evaluate_all("all => all.map(e => e.className)")
    assert parts == ["case card"] * 2 + ["advice", "card curves"] + ["case card"] * 2


def test_backticks_become_code_except_in_errors_which_may_quote_source(view):
    error = "the build `make <x>` failed. Its last output:\n`a` is <b>"
    broken = CaseResult(name="b", benchmark="b", verdict="error", mode="paired", error=error)
    page = view(result(broken, case(checks=[check(message="raise `time_limit`")], notes=["set `noise`"])))
    assert page.inner_text(".fault") == error
    assert page.inner_text("main").count("`") == 4 and page.inner_text(".check code") == "time_limit"


def test_each_time_says_whether_it_is_a_median_or_a_mean(view):
    page = view(result(case(where=[Where("a", "net.py", 9, 10, 20)])))
    assert page.inner_text(".headline").startswith("median") and "median" in page.inner_text(".samples h3")
    assert all("mean" in page.inner_text(f".{part} h3") for part in ("waterfall", "operators", "modules", "pool"))


def test_every_failed_case_gets_an_annotation_before_any_gets_two():
    many = case("many", checks=[check(name=f"ops {number}", value=9.0) for number in range(12)])
    assert all(f"{each.name} " in annotations(result(many, *OTHERS[:5])) for each in OTHERS[:5])


def test_what_the_change_made_worse_goes_before_an_absolute_limit():
    failed = case(checks=[check(name="memory max", unit="bytes", budget=1e6, value=4e7, low=4e7, high=4e7), check()])
    assert checks.deciding(failed).name == checks.worst_first(failed.checks)[0].name == "latency"


def test_a_changed_package_is_never_cut_off_by_changed_counts():
    counts = [ExactChange("count", f"f{number}", f"f{number} 1 → 2") for number in range(40)]
    found = result(case(exact_changes=[*counts, ExactChange("setting", "six", "six: 1.16 → 1.17")]))
    assert all("six: 1.16 → 1.17" in report.render(found) for report in (terminal, markdown, junit))


def test_a_failed_minimum_is_to_be_lowered():
    failed = check(name="throughput min", unit="rate", budget=9000, value=5060, low=5000, high=5100)
    assert "To lower it" in terminal.render(result(case(checks=[failed])))


def test_a_grid_of_several_measures_names_each():
    fine = case(verdict="pass", latency=QUICKER)
    cases = [replace(each, name=f"n{n}", sweep=Sweep("net", {"n": n})) for n, each in enumerate([fine, fine, STREAM])]
    assert "| latency -2.6% | latency -2.6% | FAIL first" in markdown.render(result(*cases))


def test_backticks_become_code_in_markdown():
    advised = case(checks=[check(verdict="inconclusive", message="raise `time_limit`, not `<b>`")])
    assert "raise `time_limit`, not <code>&#60;b&#62;</code>" in markdown.render(result(advised))


def test_the_time_of_a_device_is_marked_as_such():
    on_the_device = case(ops=[op("MatMul", "float[8,8]", 100, 300, kind="api")], profiled=Profiled(1000, 1200, 0, 0))
    assert "; device time" in terminal.render(result(on_the_device))
