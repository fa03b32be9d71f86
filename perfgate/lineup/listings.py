"""Makes cases from a suite's listing, and matches those of two versions."""

import re
from collections.abc import Mapping
from itertools import product

from perfgate.config.case import Case
from perfgate.errors import PerfgateError
from perfgate.measures import MEASURES
from perfgate.worker.contract import Entry, Listing

# A case's likeness to another is the share of their words that they have in common, plus any of these.
SAME_FUNCTION = 1
SAME_CODE = 3
SAME_NAME_IN_ANOTHER_FILE = 6
SIMILAR = 0.5


def old_names_in(old: Mapping[str, Entry], new: Mapping[str, Entry], least: float = SAME_CODE) -> dict[str, str]:
    """Gives the old name of each case that has one. It pairs them as git finds renames: the most alike first."""
    found = {name: name for name in new if name in old}
    pairs = product((name for name in old if name not in found), (name for name in new if name not in found))
    likeness = {(was, now): _likeness(was, now, old[was], new[now]) for was, now in pairs}
    for was, now in sorted(likeness, key=lambda pair: -likeness[pair]):
        if likeness[was, now] >= least and now not in found and was not in found.values():
            found[now] = was
    return found


def _likeness(old_name: str, new_name: str, was: Entry, now: Entry) -> float:
    likeness = len(set(was.words).intersection(now.words)) / max(len(was.words), len(now.words), 1)
    if likeness and re.split(r"[\[(]", old_name)[0] == re.split(r"[\[(]", new_name)[0]:
        likeness += SAME_FUNCTION
    if was.signature and was.signature == now.signature:
        likeness += SAME_CODE
    if was.signature and "::" in old_name and old_name.partition("::")[2] == new_name.partition("::")[2]:
        likeness += SAME_NAME_IN_ANOTHER_FILE
    return likeness


def cases_in(suite: Case, listing: Listing) -> list[Case]:
    """Makes the cases of a listing. Raises an error if there are none, or if a budget would apply to none."""
    if not listing.cases:
        hints = [f"{name} was skipped: {why}" for name, why in listing.skipped.items()]
        hints += [f"{name} is of a type or unit that perfgate does not judge" for name in listing.left_out]
        hint = hints[0] if hints else f"Check `{suite.benchmark.kind}` in the config"
        raise PerfgateError(f"the suite has no benchmark, so there is nothing to compare. {hint}")
    by_name = {measure.name: measure for measure in MEASURES}
    measures = {name: [by_name[measure] for measure in entry.measures] for name, entry in listing.cases.items()}
    of_the_suite = {measure for own in measures.values() for measure in own}
    cases = [suite.found(name, own, of_the_suite) for name, own in measures.items()]
    applied = {rule.name for case in cases for rule in case.rules}
    for rule in (rule for rule in suite.rules[1:] if rule.name not in applied):
        raise PerfgateError(f"no case of the suite gives what the budget '{rule.name}' limits. Remove the budget")
    return cases
