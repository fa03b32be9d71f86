"""Orders the cases, fills the templates, and inlines the style and the script."""

import base64
import hashlib
from importlib.resources import files
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from perfgate import units
from perfgate.history_result import History
from perfgate.judge import checks
from perfgate.measures import THROUGHPUT
from perfgate.normalize.reading import RECORDING_PLACES
from perfgate.normalize.summary import TraceSummary
from perfgate.reports import explanation, history_wording, suites, wording
from perfgate.reports.html import charts, operators, tables, waterfall
from perfgate.reports.profile_table import TITLES
from perfgate.result import CaseResult, Result
from perfgate.text import and_more, lines, one_line

PACKAGE = "perfgate.reports.html"
TEMPLATES = {Result: "result", TraceSummary: "trace", History: "history"}
# The worst cases are whole even with scripts off. The rest cost little until they are opened.
CASES_OPEN, CASES_WHOLE = 3, 10


def render(report: Result | TraceSummary | History) -> str:
    style, script = (files(PACKAGE).joinpath(name).read_text("utf-8") for name in ("report.css", "report.js"))
    policy = (
        f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    template = ENVIRONMENT.get_template(f"{TEMPLATES[type(report)]}.html.jinja")
    return template.render(report=report, style=Markup(style), script=Markup(script), policy=Markup(policy))


class Listed(NamedTuple):
    case: CaseResult
    is_open: bool
    is_whole: bool
    words: str  # By which the filter finds it, beside those that it shows.
    others: list[CaseResult] | None  # Those that fail for its cause. None for one of them, which is shown in brief.


def _cases_of(result: Result) -> list[Listed]:
    """Orders the cases worst first. Repeats of one error come after the other findings, so as not to bury them."""
    groups = wording.by_cause(result)
    first_with = {group[0].error: group[0] for group in reversed(groups)}

    def is_a_copy(case: CaseResult) -> bool:
        return case.error is not None and first_with[case.error] is not case

    groups.sort(key=lambda group: (group[0].verdict == "pass", is_a_copy(group[0])))
    first_failure = next((group[0] for group in groups if group[0].verdict == "fail"), None)
    listed = []
    for position, (case, *others) in enumerate(groups):
        is_news = position < CASES_OPEN and case.verdict != "pass" and not is_a_copy(case)
        is_open = len(groups) == 1 or is_news or case is first_failure
        listed.append(Listed(case, is_open, is_open or position < CASES_WHOLE, _words_for(case), others))
        listed += [Listed(other, False, False, _words_for(other), None) for other in others]
    return listed


def _words_for(case: CaseResult) -> str:
    """Lists a case's state and what it shows once it is opened: its checks, ops, modules and files."""
    state = wording.tally([case]).removeprefix("1 ")
    places = (name for each in case.where for name in (each.module, wording.line_name(each.file, each.line)))
    names = [*(check.name for check in case.checks), *(op.op for op in case.ops), *places]
    return " ".join(dict.fromkeys(filter(None, [state, *names, THROUGHPUT.name if case.items else ""])))


def _keeping_lines(text: str) -> Markup:
    return text if isinstance(text, Markup) else escape(lines(text))


def _as_prose(message: str) -> Markup:
    """Sets what one of perfgate's own sentences has in backticks as code. It is not for errors, which quote source."""
    return Markup(wording.CODE_SPAN.sub(r"<code>\1</code>", str(escape(lines(message)))))


def _printable(value: object) -> object:
    """Escapes control characters in every value that a template prints."""
    return one_line(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _digest(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


ENVIRONMENT = Environment(
    loader=PackageLoader(PACKAGE, "templates"),
    autoescape=True,
    finalize=_printable,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
ENVIRONMENT.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
ENVIRONMENT.filters |= {"keep_lines": _keeping_lines, "prose": _as_prose}
MODULES = charts, checks, explanation, operators, suites, tables, units, waterfall, wording
ENVIRONMENT.globals |= {module.__name__.rpartition(".")[2]: module for module in MODULES}
ENVIRONMENT.globals |= {"history": history_wording, "KIND_TITLES": TITLES, "RECORDING_PLACES": RECORDING_PLACES}
ENVIRONMENT.globals |= {"cases_of": _cases_of, "prose": _as_prose, "and_more": and_more}
