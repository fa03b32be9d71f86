"""The whole decision on seeded, unkind noise: the real stopping rule and comparator, with made-up processes.

`python -m tests.judge.simulation` prints the table in docs/reference/simulation.md.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from perfgate.judge.case import Criteria, judge
from perfgate.judge.evidence import Evidence, Series
from perfgate.judge.stopping import UntilGainIsShown, UntilSettled
from perfgate.judge.trial import Trial
from perfgate.measures import LATENCY, MEAN
from perfgate.normalize.profile import Group, Key, Profile
from perfgate.normalize.sample import Role, Sample
from perfgate.result import worst
from perfgate.stats.intervals import Risk
from tests.samples import case_with

ROUNDS = 8
SECONDS_A_PAIR = 3.5  # So the default time limit ends at 17 pairs.
DRIFT = case_with("{latency: {max_regression: 5%, max_drift: 10%}}")
SUITE = case_with("{latency: {max_regression: 10%}}")
GAIN = replace(case_with(), rules=(replace(case_with().rules[0], value=-0.05),))
MATMUL = case_with("{latency: {max_regression: 900%}, ops: [{op: MatMul, max_regression: 10%}]}")


class NoisyMachine:
    """Its speed wanders, single blocks stall, and each process has a heavy-tailed speed of its own.

    A side is its ops: each name gives microseconds a run, calls, and the share of runs that make them.
    """

    def __init__(self, random, head, base, anchor=None, luck=None):
        """`luck` draws a further factor for one process, from the generator and its role."""
        self.random, self.luck, self.taken, self.speed = random, luck or (lambda *_: 1), 0, 0.0
        self.sides = {role: ops for role, ops in zip(Role, (head, base, anchor), strict=True) if ops}

    def sample(self):
        self.taken += 1
        drift = self.speed + np.cumsum(self.random.normal(0, 0.02, ROUNDS))
        self.speed = drift[-1]
        return {
            role: self.process(ops, np.exp(drift) * self.luck(self.random, role)) for role, ops in self.sides.items()
        }

    def process(self, ops, speed):
        groups = {}
        for name, (time_us, calls, share) in ops.items():
            stalls = np.where(self.random.random(ROUNDS) < 0.1, self.random.exponential(0.5, ROUNDS), 0)
            noise = np.exp(0.01 * self.random.standard_t(3) + stalls + self.random.normal(0, 0.01, ROUNDS))
            times = np.where(self.random.permutation(ROUNDS) < share * ROUNDS, time_us * speed * noise, 0)
            op, _, shape = name.partition(" ")
            groups[Key("op", op, "", shape or "float[1]")] = Group(calls * share, np.arange(ROUNDS), times)
        runs = sum(group.times_us for group in groups.values())
        return Sample({LATENCY: runs, MEAN: runs.mean(keepdims=True)}, Profile("onnxruntime", runs, groups, ROUNDS))


def model(size, ops=1):
    return {f"Op{number}": (1000 * size, 1, 1) for number in range(ops)}


def run_case(case, alpha, machine, allowed=None, limit_s=None, is_screened=False):
    evidence = Evidence(*(Series() for _ in machine.sides))
    criteria = Criteria(case, Risk(alpha), allowed or {}, is_screened=is_screened).with_backstops()
    rule = (UntilGainIsShown if case.needs_a_gain else UntilSettled)(criteria)
    trial = Trial(criteria, evidence, limit_s or case.benchmark.time_limit / 1e6, rule)
    while not trial.is_over:
        trial.add(machine.sample(), machine.taken * SECONDS_A_PAIR)
    ruled = zip(criteria.case.rules, trial.outcomes, strict=True)
    return [each.check for rule, each in ruled if not rule.is_backstop or each.check.verdict != "pass"]


def paired(case, *sides, **options):
    return lambda random: run_case(case, 0.01 / len(case.rules), NoisyMachine(random, *sides, **options))[-1].verdict


def slow_heads(random, role):
    return 1.4 if role is Role.HEAD and random.random() < 0.3 else 1


def skewed(random, role):
    return np.exp(random.exponential(0.03))


def skewed_head(random, role):
    return np.exp(random.exponential(0.03) - 0.03) if role is Role.HEAD else 1


def two_speeds(random, role):
    return random.choice([1, 2])


def normal(spread):
    return lambda random, role: random.lognormal(0, spread / np.sqrt(2))


def in_a_suite(size, luck=None, checks=300, **options):
    def trial(random):
        machine = NoisyMachine(random, model(size), model(1), luck=luck)
        return run_case(SUITE, 0.01 / checks, machine, **options)[0].verdict

    return trial


def unequal_suite(size, **options):
    """Gives the worst verdict of cases whose pairs vary by 0.5% to 15%."""
    cases = [in_a_suite(size, normal(spread), 20, **options) for spread in np.geomspace(0.005, 0.15, 20)]
    return lambda random: worst(case(random) for case in cases)


def recorded(change, jobs, files=1, spread=0.15):
    """`jobs` recordings of the base against one job of the head, each job writing `files` traces."""
    criteria = Criteria(case_with(), Risk(0.01))

    def series(random, size, count):
        speeds = size * np.exp(random.normal(0, spread / np.sqrt(2), count))
        times = [
            (job, speed * np.exp(random.normal(0, 0.005, 1))) for job, speed in enumerate(speeds) for _ in range(files)
        ]
        return Series([Sample({LATENCY: 1000 * time}, job=job) for job, time in times], live=False)

    return lambda random: (
        judge(criteria, Evidence(series(random, 1 + change, 1), series(random, 1, jobs)))[0].check.verdict
    )


def creeping(random):
    """Steps of 1% are merged until one fails. Gives the drift that stopped it, in percent."""
    step = 8
    while paired(DRIFT, model(1.01 ** (step + 1)), model(1.01**step), model(1))(random) != "fail":
        step += 1
    return round(100 * (1.01 ** (step + 1) - 1))


def approved(size):
    """The size that a failure offers is checked again on a machine where the log of the ratio differs by about 3%."""

    def trial(random):
        def check(allowed=None):
            machine = NoisyMachine(random, model(size ** random.normal(1, 0.03)), model(1))
            return run_case(case_with(), 0.01, machine, allowed)[0]

        while (first := check()).verdict != "fail":
            pass
        return check({"latency": np.ceil(first.size_to_approve * 100) / 100}).verdict

    return trial


def reshaped(each_call):
    head = {"MatMul float[8]": (100, 1, 1), "MatMul float[9]": (9 * each_call, 9, 1)}
    return paired(MATMUL, head, {"MatMul float[8]": (1000, 10, 1), "Gone": (5000, 1, 1)})


def rare(time_us):
    return paired(MATMUL, *({"Conv": (1000, 1, 1), "MatMul": (each, 1, 0.375)} for each in (time_us, 500)))


SCENARIOS = {
    "Unchanged": paired(case_with(), model(1), model(1)),
    "Exactly at the budget": paired(case_with(), model(1.05), model(1)),
    "+10%": paired(case_with(), model(1.1), model(1)),
    "30% of the head's processes are 40% slower": paired(case_with(), model(1), model(1), luck=slow_heads),
    "Skewed noise, exactly at the budget": paired(case_with(), model(1.05), model(1), luck=skewed),
    "The same, with the head's noise alone skewed": paired(case_with(), model(1.05), model(1), luck=skewed_head),
    "Unchanged, and half of all processes take twice as long": paired(case_with(), model(1), model(1), luck=two_speeds),
    "`--faster 5%`, unchanged": paired(GAIN, model(1), model(1)),
    "`--faster 5%`, with a gain of exactly 5%": paired(GAIN, model(0.95), model(1)),
    "`--faster 5%`, with that gain and skewed noise": paired(GAIN, model(0.95), model(1), luck=skewed),
    "`--faster 5%`, with a gain of 8%": paired(GAIN, model(0.92), model(1)),
    "A noisy tenfold slowdown, as one of 300 checks, with no time to spare": in_a_suite(10, normal(0.5), limit_s=1),
    "A screened case, unchanged": in_a_suite(1, is_screened=True),
    "A screened case exactly at its budget": in_a_suite(1.1, is_screened=True),
    "A screened case at twice its budget": in_a_suite(1.2, is_screened=True),
    "The same, if its pairs vary by 10%": in_a_suite(1.2, normal(0.1), is_screened=True),
    "The same, if half of all processes take twice as long": in_a_suite(1.2, two_speeds, is_screened=True),
    "20 cases of very unequal noise, unchanged and screened: the worst": unequal_suite(1, is_screened=True),
    "20 cases of very unequal noise, all at the budget: the worst": unequal_suite(1.1),
    "Drift of 9.5% at the base and 10.5% at the head": paired(DRIFT, model(1.105), model(1.095), model(1)),
    "Drift of 15% at the base, and an unchanged head": paired(DRIFT, model(1.15), model(1.15), model(1)),
    "Calls move to another shape as another op goes": reshaped(100),
    "The same, and they take five times as long": reshaped(500),
    "An op in 3 of 8 runs, exactly at its budget": rare(550),
    "An op in 3 of 8 runs goes from 0.5 to 50 ms": rare(50_000),
    "One job a side of three files each, unchanged": recorded(0, 1, files=3),
    "One recording, exactly at the budget": recorded(0.05, 1),
    "Three recordings, exactly at the budget": recorded(0.05, 3),
    "Ten recordings, exactly at the budget": recorded(0.05, 10),
    "One recording, +80%": recorded(0.8, 1),
    "Three recordings, +80%": recorded(0.8, 3),
    "Three recordings at the budget; jobs differ by twice `noise`": recorded(0.05, 3, spread=0.3),
}


def outcomes(trial, count):
    random = np.random.default_rng(0)
    return Counter(trial(random) for _ in range(count))


if __name__ == "__main__":
    for name, scenario in SCENARIOS.items():
        trials = 100 if name.startswith("20 cases") else 1000
        counts = outcomes(scenario, trials)
        shares = (f"{counts[each] / trials:.1%}" for each in ("pass", "inconclusive", "fail", "error"))
        print(f"| {name} | {' | '.join(shares)} |")
    for size in (1.1, 1.3, 2, 5, 20):
        print(f"An approval of a ratio of {size}:", dict(outcomes(approved(size), 200)))
    print("Steps of 1% stop at a drift of", sorted(outcomes(creeping, 50).items()))
