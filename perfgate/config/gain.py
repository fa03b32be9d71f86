"""Turns a config's budgets into the demand of `--faster`: a gain, with outputs that agree."""

from dataclasses import replace

from perfgate.config.budgets import OutputsBudget
from perfgate.config.case import Case
from perfgate.config.load import Config
from perfgate.config.rules import OutputsRule
from perfgate.errors import PerfgateError


def requiring_a_gain(config: Config, gain: float) -> Config:
    if not 0 < gain < 1:
        raise PerfgateError("--faster is the share of the time to be saved. Give it between 0% and 100%, as in 5%")
    return replace(config, cases=[_with_a_gain(case, gain) for case in config.cases])


def _with_a_gain(case: Case, gain: float) -> Case:
    """A gain is a budget below zero. Outputs that have no budget must agree up to rounding."""
    latency, *others = case.rules
    if not case.benchmark.budgets.outputs:
        others.append(OutputsRule(outputs=OutputsBudget.model_construct(), limit="max_regression", value=0))
    patterns = tuple(_with_a_gain(pattern, gain) for pattern in case.patterns)
    return replace(case, rules=(replace(latency, value=-gain), *others), patterns=patterns)
