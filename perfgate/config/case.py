"""One way of running a benchmark, with its rules."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cached_property

from perfgate.config.rules import MeasureRule, Rule, fits, rules_for
from perfgate.config.schema import Benchmark
from perfgate.measures import LATENCY, Measure


@dataclass(frozen=True)
class Case:
    """A benchmark at one size of each dimension."""

    benchmark_name: str
    benchmark: Benchmark  # With the named case's own settings, if it is one.
    dims: dict[str, int]
    rules: tuple[Rule, ...]
    shared_dims: frozenset[str] = frozenset()  # From `defaults`, so not every model need have them.
    named: str = ""  # Its key under `cases`.
    load: dict[str, int | float] = field(default_factory=dict)  # Its `clients` or its `rate`, if it runs under load.
    swept: tuple[str, ...] = ()  # The keys of `sizes` that have a list of values.
    branch: str | None = None  # A boolean input that is set, to take the branch that the default does not.
    discovered: str = ""  # Its name within its suite.
    has_all_cores: bool = False  # Whether its sides get every core, unless their configs set `threads`.
    runs_apart: bool = False  # Whether its sides cannot run at the same time.
    suite: "Case | None" = field(default=None, compare=False, repr=False)  # The declared case that it was found in.
    # For a suite: the settings of the cases whose names match each one's `named`.
    patterns: "tuple[Case, ...]" = field(default=(), compare=False, repr=False)

    @property
    def sizes(self) -> dict[str, int | float]:
        """Its dimensions and its load. Both sides run at the head's."""
        return {**self.dims, **self.load}

    @cached_property
    def label(self) -> str:
        """The part of its name in brackets, as in "[decode,batch_size=8]"."""
        return self._label_with([f"{dim}={self.sizes[dim]}" for dim in sorted(self.swept)])

    @property
    def sweep_name(self) -> str:
        return self.benchmark_name + self._label_with([])

    def _label_with(self, sizes: list[str]) -> str:
        parts = ",".join(filter(None, (self.named, *sizes, self.discovered, self.branch and f"{self.branch}=true")))
        return parts and f"[{parts}]"

    @property
    def plain(self) -> "Case":
        """The case that the config declares."""
        return self.suite or (replace(self, branch=None) if self.branch else self)

    def pattern_for(self, name: str) -> "Case | None":
        """Finds the first of a suite's patterns that a discovered name matches."""
        return next((each for each in self.plain.patterns if fits(each.named, name)), None)

    def found(self, name: str, measures: Collection[Measure] = (), of_the_suite: Collection[Measure] = ()) -> "Case":
        """Makes the case that a suite has under `name`. It is judged on `measures`, out of all those of the suite."""
        suite = self.plain
        own = suite.pattern_for(name) or suite
        rules = rules_for(own.rules, measures, of_the_suite) if measures else own.rules
        return replace(suite, benchmark=own.benchmark, rules=rules, discovered=name, suite=suite, patterns=())

    @property
    def items(self) -> int | None:
        """How many things are handled in the time of one run. Under load, runs overlap, so that is not known."""
        return None if self.load else self.stated_items

    @property
    def stated_items(self) -> int | None:
        items = self.benchmark.items
        return self.dims.get(items) if isinstance(items, str) else items

    @property
    def name(self) -> str:
        return self.benchmark_name + self.label

    @property
    def latency_budget(self) -> float:
        """The `max_regression` of latency, or of the measure that a discovered case has in its place."""
        return self.rules[0].value

    @property
    def has_outputs(self) -> bool:
        """Whether its kind is there to return something."""
        return bool(self.benchmark.model or self.benchmark.python or self.benchmark.server)

    @property
    def needs_a_gain(self) -> bool:
        return self.latency_budget < 0

    @property
    def measures(self) -> list[Measure]:
        """The measures that have a budget."""
        return list(dict.fromkeys(rule.measure for rule in self.rules if isinstance(rule, MeasureRule)))

    @property
    def is_timed(self) -> bool:
        """Whether its latency is judged. A suite may have cases that give only a size or a rate."""
        return any(rule.name == LATENCY.name for rule in self.rules) or not self.discovered

    def keeping(self, wanted: Callable[[Rule], bool]) -> "Case":
        return replace(self, rules=tuple(filter(wanted, self.rules)))
