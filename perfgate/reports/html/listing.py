"""The order of a result's cases on the page, and which of them start open."""

from typing import NamedTuple

from perfgate.measures import THROUGHPUT
from perfgate.reports import wording
from perfgate.result import CaseResult, Result

# The worst cases are whole even with scripts off. The rest cost little until they are opened.
CASES_OPEN, CASES_WHOLE = 3, 10


class Listed(NamedTuple):
    case: CaseResult
    is_open: bool
    is_whole: bool
    words: str  # By which the filter finds it, beside those that it shows.
    others: list[CaseResult] | None  # Those that fail for its cause. None for one of them, which is shown in brief.


def cases_of(result: Result) -> list[Listed]:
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
