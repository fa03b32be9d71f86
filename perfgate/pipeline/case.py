"""Takes one case through the gate: decides what to hold it against, then measures it."""

import os
import sys
import time
from dataclasses import replace as changed
from functools import cache, cached_property
from importlib.util import find_spec

from msgspec.structs import replace

from perfgate.baselines.approval import allowed_sizes, new_approval
from perfgate.baselines.store import Approval, Machine, parse_baseline, path_of
from perfgate.config.load import Case
from perfgate.errors import PerfgateError, explain
from perfgate.judge.case import Terms
from perfgate.judge.evidence import Evidence, Series
from perfgate.names import CPU
from perfgate.normalize.recording import Recording
from perfgate.pipeline.measure import measure
from perfgate.prepare.environments import Requirements
from perfgate.prepare.project import Project
from perfgate.prepare.recipe import recipe
from perfgate.prepare.reference import Reference
from perfgate.prepare.sides import requirements_in
from perfgate.result import CaseResult, Mode, Recorded
from perfgate.run.process import runtime_version
from perfgate.run.recorded import find_traces, read_sample
from perfgate.run.side import Side, SideError
from perfgate.stats.intervals import MIN_PAIRS
from perfgate.system.machine import host_with

RUNTIME_MODULES = {"onnxruntime": "onnxruntime", "litert": "ai_edge_litert", "tflite": "numpy"}


class Gatekeeper:
    """What the cases of one run share."""

    def __init__(self, project: Project, base: Reference | None, alpha: float) -> None:
        self.project, self.base, self.alpha = project, base, alpha
        self.reference_at = cache(lambda commit: Reference(project, commit))
        self.recipe_of = cache(lambda name: recipe(project.config.benchmarks[name], project.tree))

    def check(self, case: Case) -> CaseResult:
        """Whatever goes wrong is this case's error, and the others still run."""
        started, trial = time.monotonic(), _Trial(self, case)
        try:
            result = trial.run()
        except (PerfgateError, OSError, MemoryError) as error:
            result = failed(case, explain(error))
        warnings = list(dict.fromkeys(trial.warnings + result.warnings))
        return replace(result, warnings=warnings, seconds=time.monotonic() - started, machine=trial.machine)


def failed(case: Case, message: str) -> CaseResult:
    mode: Mode = "stored" if case.benchmark.traces else "paired"
    return CaseResult(name=case.name, benchmark=case.benchmark_name, verdict="error", mode=mode, error=message)


class _Trial:
    def __init__(self, keeper: Gatekeeper, case: Case) -> None:
        self.keeper, self.case, self.base = keeper, case, keeper.base
        self.project, self.options = keeper.project, keeper.project.options
        self.machine = case.benchmark.machine or host_with(next(iter(case.benchmark.accelerators), None))
        self.warnings: list[str] = []
        self.unrunnable: dict[str, str] = {}  # By side, why.

    def run(self) -> CaseResult:
        own_recipe = self.keeper.recipe_of(self.case.benchmark_name)
        approval = self._approval(own_recipe)
        terms = Terms(self.case, self.keeper.alpha)
        if approval:
            terms = changed(terms, allowed=allowed_sizes(approval, self.case), reason=approval.reason)
        while True:
            try:
                head, evidence, live = self._line_up(approved=approval is not None)
                result = measure(terms, evidence, live, self.project.bench, self.options)
                return replace(result, recipe=own_recipe, recorded=_recorded(self.case, head, evidence.head))
            except SideError as error:
                if error.label == "head" or error.label in self.unrunnable:
                    raise
                self.unrunnable[error.label] = str(error)

    def _approval(self, own_recipe: str) -> Approval | None:
        if not self.options.compares:
            return None
        path = path_of(self.case.benchmark_name)
        own = parse_baseline(self.project.tree.read(path), path)
        try:
            approval = new_approval(own, self.base.baseline(self.case) if self.base else None)
        except PerfgateError as error:  # It must not block the change that mends it.
            self.warnings.append(f"The base's baseline was not read: {error}.")
            self.unrunnable["baseline"] = str(error)
            approval = new_approval(own, None)
        if approval and approval.recipe != own_recipe:
            self.warnings.append(f"The approval in {path} has lapsed, as the benchmark changed after it was written.")
            return None
        return approval

    def _line_up(self, approved: bool) -> tuple[Side | None, Evidence, list[tuple[Side, Series]]]:
        benchmark, base = self.case.benchmark, self.base
        evidence = Evidence(Series(live=not benchmark.traces), noise=benchmark.noise)
        head = None
        if benchmark.traces:
            paths = find_traces(benchmark.traces, self.project.tree.root)
            files = [self.project.tree.file(os.path.relpath(path, self.project.tree.root)) for path in paths]
            evidence.head.samples = [read_sample(file, benchmark.part) for file in files]
        else:
            head = self._head()
        live = [(head, evidence.head)] if head else []
        theirs = base.counterpart(self.case) if base else None
        if base is None or theirs is None:
            return head, evidence, live
        stored = None if "baseline" in self.unrunnable else base.stored(self.case, self.machine)
        evidence.history = stored[0] if stored and not stored[0].machine else None
        side = self._side_at(base, "base", theirs, head)
        if head and side:
            self._refuse_a_hidden_upgrade(base, head, side)
            evidence.identical = side.cannot_differ_from(head) and not self.options.always_measure
            if evidence.identical:
                return head, evidence, live if self._must_run_anyway(base, head, theirs) else []
            evidence.base = Series()
            live.append((side, evidence.base))
        elif stored:
            evidence.base, entry, dims = stored
            self._note_the_stand_in(dims)
            evidence.identical = bool(head and self._is_as_recorded(head, entry))
        else:
            self._accept_as_new(base, approved)
        if evidence.base and not evidence.identical and any(rule.limit == "max_drift" for rule in self.case.rules):
            self._add_anchor(base, evidence, live)
        return head, evidence, live

    def _head(self) -> Side:
        benchmark, tree = self.case.benchmark, self.project.tree
        if benchmark.requirements:
            tree.file(benchmark.requirements)
        return self.project.workshop.side(
            "head", tree, self.case, self.options.python, self._to_install(self._own_requirements)
        )

    @cached_property
    def _own_requirements(self) -> Requirements | None:
        return requirements_in(self.project.tree, self.case.benchmark, self.case.benchmark.requirements)

    def _to_install(self, wanted: Requirements | None) -> Requirements | None:
        """The running interpreter serves only if both sides ask for the same, and it has that."""
        own, theirs = self._own_requirements, self.base and self.base.counterpart(self.case)
        at_base = self.base.requirements(theirs, self.case) if self.base and theirs else None
        all_same = len({each.digest for each in (wanted, own, at_base) if each}) == 1
        return None if wanted and all_same and wanted.met_here() else wanted

    def _side_at(self, reference: Reference, label: str, theirs: Case, head: Side | None) -> Side | None:
        if head is None or theirs.benchmark.traces or self.options.mode == "stored" or label in self.unrunnable:
            return None
        wanted = reference.requirements(theirs, self.case) or self._own_requirements
        return self.project.workshop.side(
            label, reference.tree, theirs, self.options.baseline_python, self._to_install(wanted)
        )

    def _refuse_a_hidden_upgrade(self, base: Reference, head: Side, side: Side) -> None:
        runtime = head.spec["runtime"] if head.spec else "onnxruntime"
        if head.python == side.python and not self.options.baseline_python and (moved := base.moved_pin(runtime)):
            message = (
                f"{moved}, but both sides would run on the same runtime, so a slow upgrade would pass. "
                f"Add `requirements: {moved.split(' moves ')[0]}` to the benchmark, or pass --baseline-python"
            )
            if head.spec:
                raise PerfgateError(message)
            self.warnings.append(f"{message}.")

    def _must_run_anyway(self, base: Reference, head: Side, theirs: Case) -> bool:
        """Absolute limits are always checked, and so is all that the config asks for and might not get."""
        benchmark = self.case.benchmark
        has_runtime = head.python != sys.executable or find_spec(RUNTIME_MODULES[benchmark.model_runtime])
        return (
            not (base.declares(self.case) and theirs.benchmark == benchmark and has_runtime)
            or benchmark.providers != [CPU]
            or any(not (rule.is_relative and isinstance(rule.subject, str)) for rule in self.case.rules)
        )

    def _is_as_recorded(self, head: Side, entry: Machine) -> bool:
        same_model = head.fingerprint is not None and head.fingerprint == entry.fingerprint
        if self.options.always_measure or not same_model:
            return False
        return runtime_version(head, self.project.bench.scratch) == entry.runtime

    def _note_the_stand_in(self, dims: dict[str, int]) -> None:
        if why := self.unrunnable.get("base"):
            if self.options.mode == "paired":
                raise PerfgateError(f"{why}\nUse --mode auto to let the stored baseline stand in")
            self.warnings.append(f"The stored baseline stands in for the base, because {why}")
        elif self.options.mode == "paired":
            raise PerfgateError("recorded traces cannot be run in pairs. Use --mode auto")
        if dims != self.case.dims:
            self.warnings.append("The baseline was recorded at other dims, so each side ran on its own inputs.")

    def _accept_as_new(self, base: Reference, approved: bool) -> None:
        """With nothing to run and nothing stored, only what the base never declared may go uncompared."""
        why = self.unrunnable.get("base")
        if (base.declares(self.case) or (why and base.name_of(self.case))) and not approved:
            lack = (
                self.unrunnable.get("baseline") or f"the base has no recording of it in {base.baseline_path(self.case)}"
            )
            raise PerfgateError(
                (f"{why}\nNor can a baseline stand in: " if why else "there is nothing to compare with: ")
                + f"{lack}. Commit `perfgate update` on the base branch, or approve this change "
                "unmeasured with `perfgate update --allow 0% --reason ...`"
            )
        if why and (base.config or base.tree.find(self.case.benchmark.model or "")):
            self.warnings.append(f"It was not compared, because {why}")

    def _add_anchor(self, base: Reference, evidence: Evidence, live: list[tuple[Side, Series]]) -> None:
        baseline = None if "baseline" in self.unrunnable else base.baseline(self.case)
        if baseline is None:
            evidence.no_anchor = "the base has no baseline to drift from. Commit one with `perfgate update`"
            return
        anchor = self.keeper.reference_at(base.anchor_commit(self.case, baseline))
        theirs = anchor.counterpart(self.case) or self.case
        side = self._side_at(anchor, "anchor", theirs, live[0][0] if len(live) > 1 else None)
        if side and side.cannot_differ_from(live[1][0]):
            evidence.anchor = evidence.base
        elif side:
            evidence.anchor = Series()
            live.append((side, evidence.anchor))
        elif stored := anchor.stored(self.case, self.machine):
            evidence.anchor = stored[0]
        else:
            evidence.no_anchor = self.unrunnable.get("anchor")


def _recorded(case: Case, side: Side | None, head: Series) -> Recorded | None:
    """The one process that tries out an identical model is too little to store."""
    if head.live and len(head.samples) < MIN_PAIRS:
        return None
    jobs = [head.samples] if head.live else [[sample] for sample in head.samples]
    first = head.samples[0]
    return Recorded(
        case.dims,
        side.fingerprint if side else None,
        first.runtime,
        first.settings,
        [Recording.of(job) for job in jobs],
    )
