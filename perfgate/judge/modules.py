"""Narrows the evidence to one module, for an op budget that names it."""

from dataclasses import replace
from functools import cache, partial

from perfgate.config.rules import is_within
from perfgate.judge.evidence import Evidence, Series
from perfgate.normalize.grouping import within_modules


def gives_modules(series: Series) -> bool:
    return any(origin.module is not None for profile in series.profiles for origin in profile.origins())


def within_module(evidence: Evidence, pattern: str) -> Evidence:
    """Keeps only the ops of matching modules. Runs keep their whole time, so that a share is still of the run."""
    is_wanted = cache(partial(is_within, pattern))

    def narrowed(series: Series) -> Series:
        samples = [
            replace(sample, profile=sample.profile and within_modules(sample.profile, is_wanted))
            for sample in series.samples
        ]
        return replace(series, samples=samples)

    return replace(evidence, head=narrowed(evidence.head), base=evidence.base and narrowed(evidence.base), history=None)
