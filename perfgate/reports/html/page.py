"""Fills the templates, and inlines the style and the script."""

import base64
import hashlib
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from perfgate import units
from perfgate.history_result import History
from perfgate.judge import checks
from perfgate.normalize.reading import RECORDING_PLACES
from perfgate.normalize.summary import TraceSummary
from perfgate.reports import explanation, history_wording, suites, wording
from perfgate.reports.html import chart, curves, gauges, listing, operators, tables, tree, waterfall
from perfgate.reports.profile_table import TITLES
from perfgate.result import Result
from perfgate.text import and_more, lines, one_line

PACKAGE = "perfgate.reports.html"
TEMPLATES = {Result: "result", TraceSummary: "trace", History: "history"}


def render(report: Result | TraceSummary | History) -> str:
    style, script = (files(PACKAGE).joinpath(name).read_text("utf-8") for name in ("report.css", "report.js"))
    policy = (
        f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    template = ENVIRONMENT.get_template(f"{TEMPLATES[type(report)]}.html.jinja")
    return template.render(report=report, style=Markup(style), script=Markup(script), policy=Markup(policy))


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
MODULES = chart, checks, curves, explanation, gauges, operators, suites, tables, tree, units, waterfall, wording
ENVIRONMENT.globals |= {module.__name__.rpartition(".")[2]: module for module in MODULES}
ENVIRONMENT.globals |= {"history": history_wording, "KIND_TITLES": TITLES, "RECORDING_PLACES": RECORDING_PLACES}
ENVIRONMENT.globals |= {"cases_of": listing.cases_of, "prose": _as_prose, "and_more": and_more}
