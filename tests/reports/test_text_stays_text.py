"""Names from models and configs, in every report."""

import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

from perfgate.github.step import annotations
from perfgate.reports import junit, markdown, terminal
from perfgate.result import Result
from tests.live import run_here
from tests.ort_profiles import profile_text
from tests.samples import outcome

NAMES = [
    "::error::boom",
    "a\n::stop-commands::x",
    "x ##[error]boom",
    "a|b\\|c",
    "`tick``",
    "@name #12",
    "<img src=x></details><b>",
    "[link](https://example.invalid) www.example.invalid",
    "[red]markup[/red] \x1b[31m",
    "\ufffe\ud800",
    "```\n# heading",
]


def result_with(name):
    case = outcome({"Op": 100}, {"Op": 200})
    case = replace(
        case,
        name=name,
        benchmark=name,
        ops=[replace(case.ops[0], op=name, shape=name, diagnosis=name)],
        checks=[replace(case.checks[0], name=name, message=name, line=1)],
        warnings=[name],
    )
    others = [replace(case, name="b", verdict="accepted", approval_reason=name), replace(case, name="c", error=name)]
    return Result(verdict="fail", cases=[case, *others], errors=[name], loosened=[name], config="perfgate.yaml")


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.prose, self.in_code = [], "", False
        self.feed(MarkdownIt("commonmark").enable("table").render(text))

    def handle_starttag(self, tag, _):
        self.in_code |= tag == "code"
        self.tags.append(tag)

    def handle_endtag(self, tag):
        self.in_code &= tag != "code"
        self.tags.append(f"/{tag}")

    def handle_data(self, data):
        self.prose += "" if self.in_code else data


def holds_no_command(log):
    return "##[" not in log and "\x1b" not in log and not re.search(r"^\s*::", log, re.MULTILINE)


@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_in_the_log_and_annotations(name):
    assert holds_no_command(terminal.render(result_with(name)))
    commands = annotations(result_with(name)).splitlines()
    assert len(commands) == len(annotations(result_with("plain")).splitlines())
    assert all(
        re.fullmatch(r"::(error|warning) title=[^:,]*(,file=perfgate.yaml,line=1)?::.*", line) for line in commands
    )
    assert "##[" not in "".join(commands)


@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_in_markdown(name):
    page = Page(markdown.render(result_with(name)))
    assert page.tags == Page(markdown.render(result_with("plain"))).tags
    assert not re.search(r"[@#]\w", page.prose)


@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_in_junit(name):
    root = ElementTree.fromstring(junit.render(result_with(name)).encode())
    assert (root.get("failures"), root.get("errors")) == ("3", "2")
    if name.isprintable():
        assert root.find(".//failure").get("message") == name


def test_in_the_table_of_nodes(tmp_path):
    (tmp_path / "trace").write_text(profile_text([[("Op", 5, {"name": name}) for name in NAMES[:-2]]]))
    run = run_here("show", "trace", "--by", "node", cwd=tmp_path)
    assert holds_no_command(run.out) and "[red]markup[/red]" in run.out


@pytest.mark.parametrize("strict", [False, True])
def test_junit_is_valid_and_counts_each_verdict(junit_schema, strict):
    case = outcome({"Op": 100}, {"Op": 100})
    verdicts = ("pass", "accepted", "inconclusive", "fail", "error")
    checks = [replace(case.checks[0], name=verdict, verdict=verdict, message="") for verdict in verdicts]
    text = junit.render(Result(verdict="error", cases=[replace(case, checks=checks, seconds=2e-5)], strict=strict))
    junit_schema.validate(ElementTree.fromstring(text.encode()))
    suite = ElementTree.fromstring(text.encode())[0]
    assert [suite.get(each) for each in ("tests", "failures", "errors", "skipped")] == list(
        "5210" if strict else "5111"
    )
    assert len(suite.findall(".//failure")) == 1 + strict


@pytest.mark.parametrize("limit", [6_000, 65_000])
def test_markdown_is_cut_to_a_limit_between_blocks(limit):
    result = result_with("模" * 500)
    text = markdown.render(replace(result, cases=result.cases * 100, loosened=result.loosened * 300), limit)
    assert len(text.encode()) <= limit and "did not fit" in text
    assert text.count("<details>") == text.count("</details>")
