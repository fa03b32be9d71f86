"""Made-up samples, for judging without running anything."""

import numpy as np

from perfgate.config.load import load_config
from perfgate.judge.case import Criteria, conclude, judge
from perfgate.judge.evidence import Evidence, Series
from perfgate.measures import LATENCY
from perfgate.normalize.profile import Group, Key, Profile
from perfgate.normalize.sample import Sample
from perfgate.stats.intervals import Risk


def case_with(budgets="{}"):
    return load_config(f"benchmarks:\n  net:\n    model: m.onnx\n    budgets: {budgets}".encode(), "c.yaml").cases[0]


def sample_of(ops, scale=1.0, **facts):
    """`ops` maps "Op", "Op shape" or "Op shape provider" to microseconds, or to (microseconds, calls, pool)."""
    groups = {}
    for label, value in ops.items():
        op, shape, provider = [*label.split(), *["float[8]", "CPUExecutionProvider"][len(label.split()) - 1 :]]
        time_us, calls, *pool = value if isinstance(value, tuple) else (value, 1)
        groups[Key("op", op, provider, shape)] = Group(calls, np.arange(3), np.full(3, time_us * scale), [], *pool)
    run_us = sum(group.times_us for group in groups.values()) + 10
    return Sample({LATENCY: run_us}, profile=Profile("onnxruntime", run_us, groups, 3), **facts)


def series_of(ops, count=5, **options):
    return Series([sample_of(ops) for _ in range(count)], **options)


def outcome(base, head, budgets="{}", allowed=None, **facts):
    """Each side is a Series, or ops for five exact samples."""
    head, base = (series_of(side) if isinstance(side, dict) else side for side in (head, base))
    criteria, evidence = Criteria(case_with(budgets), Risk(0.01), allowed or {}), Evidence(head, base, **facts)
    return conclude(criteria, evidence, judge(criteria, evidence))
