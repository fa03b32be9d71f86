"""Samples sides that run in workers. A new session gives one sample to each of the cases that it serves."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from perfgate.errors import PerfgateError, first_line
from perfgate.measures import COLD_START, COMPILE_TIME, LOAD_TIME
from perfgate.normalize.profile import Profile
from perfgate.normalize.sample import Effort, Profiling, Role
from perfgate.options import RunOptions
from perfgate.run import sampler
from perfgate.run.channel import call
from perfgate.run.outputs import OutputComparison
from perfgate.run.probe import WorkerProbe
from perfgate.run.process import WorkerProcess
from perfgate.run.profiles import ProfiledRuns, divide_traces, profiled_runs
from perfgate.run.sampler import Outcomes, Sampler, Samples, Subject, UsageCheck
from perfgate.run.session import Purpose, Session
from perfgate.run.side import RefusedError, Side, SideError, WorkerLaunch, own_case
from perfgate.run.timing import ONE_CALL
from perfgate.run.visit import Learnt, Visit
from perfgate.system.scratch import Scratch
from perfgate.traces.trace import EventCapError
from perfgate.worker.contract import CaseSpec, LineCost, Workload
from perfgate.worker.serve import Requests

Profiles = dict[Subject, dict[Role, Profile]]


class ProfilerError(SideError):
    """A side that has run without the profiler failed under it."""


class WorkerSampler(Sampler):
    """Samples subjects in shared sessions. Those of one call must be able to share their processes."""

    def __init__(self, options: RunOptions, scratch: Scratch, check_usage: UsageCheck) -> None:
        super().__init__(options, scratch, check_usage)
        self._learnt = cache(lambda subject: Learnt(OutputComparison(subject.rtol)))
        self._is_as_probed = False  # Whether sessions must do all that the probe did, and do it alone.

    def probe(self, side: Side) -> WorkerProbe:
        return WorkerProbe(side, self.rng, self.scratch)

    def sample(self, wanted: Mapping[Subject, Profiling]) -> Outcomes:
        outcomes: Outcomes = {}
        while waiting := [subject for subject in wanted if subject not in outcomes]:
            outcomes |= self._serve({subject: wanted[subject] for subject in self._next_to_serve(waiting)})
        return outcomes

    def can_overlap(self, wanted: Mapping[Subject, Profiling]) -> bool:
        first = next(iter(wanted))
        launches = [side.launched_as(WorkerLaunch) for side in first.sides.values()]
        has_one_core = all(launch.cores == 1 and not launch.load for launch in launches)
        is_apart = all(subject.is_self_contained and not self._needs_a_fresh_process(subject) for subject in wanted)
        # A model's profiles are completed from one record of its graph, and its first pair chooses its inputs.
        is_stateless = launches[0].is_suite or (first.taken > 0 and launches[0].may_spawn)
        is_stateless |= all(need is Profiling.NOTHING and subject.taken for subject, need in wanted.items())
        is_free = not (self._is_as_probed or self.options.keep_traces or first.head.turn)
        return has_one_core and is_apart and is_stateless and is_free

    def trace_start_up(self, subject: Subject) -> Mapping[Role, list[LineCost]]:
        found = {}
        for role, side in self.rng.sample(list(subject.sides.items()), len(subject.sides)):
            launch = side.launched_as(WorkerLaunch)
            if side.role is not Role.ANCHOR and not launch.load:
                with WorkerProcess(side, self.scratch) as worker:
                    worker.ask(call(Requests.start, launch.spec))
                    found[role] = worker.ask(call(Requests.trace_start_up, own_case(side)))
        return found

    def cases(self, session: Session, subject: Subject) -> Mapping[Role, CaseSpec]:
        """Says what each side's worker is to enter."""
        return {role: own_case(side) for role, side in subject.sides.items()}

    def _tries_other_inputs(self, subject: Subject, error: RefusedError) -> bool:
        """Chooses other inputs for a side that refused these. Returns false if there are none."""
        return False

    def _input_ids(self, subject: Subject, role: Role) -> tuple[str, ...]:
        return ()

    def _varies_from_run_to_run(self, subject: Subject) -> bool:
        """Whether even a slow case needs several profiled runs to show which ops it calls."""
        return False

    def _complete(self, session: Session, profiles: Profiles, to_locate: Sequence[Subject]) -> None:
        """Adds what the profiles lack, and notes what they show. Nothing runs in the session afterwards."""

    def _next_to_serve(self, waiting: list[Subject]) -> list[Subject]:
        """Chooses the next session's subjects. A suite's keep their order, as one may need what another did."""
        if alone := list(filter(self._needs_a_fresh_process, waiting)):
            return alone[:1]
        return waiting if waiting[0].head.discovered else self.rng.sample(waiting, len(waiting))

    def _needs_a_fresh_process(self, subject: Subject) -> bool:
        records_everything = self.options.records and not subject.head.discovered
        return records_everything or any(measure.needs_a_fresh_process for measure in subject.measures)

    def _purpose(self, served: list[Subject]) -> Purpose:
        first = served[0]
        times_the_start = not {LOAD_TIME, COLD_START, COMPILE_TIME}.isdisjoint(first.measures)
        times_the_start |= self.options.records and bool(first.head.launched_as(WorkerLaunch).load)
        files = {}
        if not self._is_as_probed and all(self._learnt(subject).files for subject in served):
            files = {role: sorted({self._learnt(subject).files[role] for subject in served}) for role in first.sides}
        return Purpose(
            is_fresh=self._needs_a_fresh_process(first),
            is_brief=all(subject.effort is Effort.BRIEF and subject.is_self_contained for subject in served),
            times_the_start=times_the_start,
            has_empty_caches=COMPILE_TIME in first.measures,
            files=files,
            is_as_probed=self._is_as_probed,
        )

    def _serve(self, wanted: Mapping[Subject, Profiling]) -> Outcomes:
        """Runs one session. A failure ends it, and the subjects that it did not reach are left out."""
        served = list(wanted)
        started = sampler.clock()
        session = Session(served[0].sides, self._purpose(served), self.rng, self.scratch)
        found: dict[Subject, Samples] = {}
        seconds: dict[Subject, float] = {}
        unmet: dict[Subject, Profiling] = {}
        failures: Outcomes = {}
        at_fault = served
        try:
            with session:
                start_up_s = (sampler.clock() - started) / len(served)
                for subject, need in wanted.items():
                    at_fault = [subject]
                    entered = sampler.clock()
                    found[subject], unmet[subject] = self._visit(session, subject, need, start_up_s, len(served) == 1)
                    seconds[subject] = sampler.clock() - entered
                    self.options.progress.went_on(f"pair {subject.taken + 1}: case {len(found)} of {len(served)}")
                    if session.is_spent:
                        break
                at_fault = served
        except PerfgateError as error:
            failures = {subject: error for subject in at_fault if not self._falls_back(subject, error, session)}
            found = {subject: samples for subject, samples in found.items() if subject not in at_fault}
        try:
            if found:
                self.check_loaded(session.sides, session.usage())
                self._add_profiles_from_load(found, unmet)
        except PerfgateError as error:
            return dict.fromkeys(served, error)
        shared_s = sampler.clock() - started - sum(seconds.values())
        for subject in found:
            subject.count_sample(seconds[subject] + shared_s / len(found))
        return {**found, **failures}

    def _visit(
        self, session: Session, subject: Subject, need: Profiling, start_up_s: float, is_alone: bool
    ) -> tuple[Samples, Profiling]:
        """Samples one subject. Also returns the profile that it still needs, if this session could not take it."""
        learnt = self._learnt(subject)
        learnt.files = learnt.files or _files_of(subject, session)
        with session.explaining_errors():
            visit = Visit(session, subject, learnt, self.cases(session, subject))
            samples = visit.measure(start_up_s, is_alone)
        for role, sample in samples.items():
            sample.inputs += self._input_ids(subject, role)
        is_needless = need is Profiling.COUNTS and session.launch.may_spawn and not subject.needs_counts
        can_profile = learnt.can_profile and not any(traits.runs_in_children for traits in visit.traits.values())
        has_rounds = learnt.pace not in (None, ONE_CALL) and not session.launch.load
        if need is Profiling.NOTHING or is_needless or not (can_profile and has_rounds):
            need = Profiling.NOTHING
        elif not any(session.pair.ask_all(call(Workload.needs_profiler_at_load)).values()):
            made = self._profile(session, subject, need, 0)
            for role, profile in self._read(session, {subject: made})[subject].items():
                samples[role].profile = profile
            need = Profiling.NOTHING
        return visit.leave(samples), need

    def _falls_back(self, subject: Subject, error: PerfgateError, session: Session) -> bool:
        """Gives up something that perfgate added and that may have caused an error. Says whether there was any."""
        learnt = self._learnt(subject)
        if isinstance(error, ProfilerError):
            self._stop_profiling(subject, error)
        elif learnt.has_asked_for_calls and learnt.pace is not ONE_CALL:
            learnt.pace = ONE_CALL  # It may work for no more calls than it asked for.
        elif session.launch.is_suite and not session.purpose.is_as_probed:
            self._is_as_probed = True  # It may need another file or case, or the hash seed that gave it its name.
        else:
            return isinstance(error, RefusedError) and self._tries_other_inputs(subject, error)
        return True

    def _stop_profiling(self, subject: Subject, error: PerfgateError) -> None:
        self._learnt(subject).can_profile = False
        subject.warn(f"A run failed under the profiler, so there are no more profiles: {first_line(error)}")

    def _profile(self, session: Session, subject: Subject, need: Profiling, warm_up: int) -> ProfiledRuns:
        pace = self._learnt(subject).pace
        assert pace
        try:
            return profiled_runs(session, pace, need, warm_up, not self._varies_from_run_to_run(subject))
        except SideError as error:
            raise ProfilerError(error.role, error.reason) from error

    def _read(self, session: Session, made: Mapping[Subject, ProfiledRuns]) -> Profiles:
        traces = {role: Path(path) for role, path in session.pair.ask_all(call(Workload.end_profile)).items()}
        for role, trace in traces.items():
            self.keep(trace, next(iter(made)), role)
        return dict(zip(made, divide_traces(session, traces, list(made.values())), strict=True))

    def _add_profiles_from_load(self, found: Mapping[Subject, Samples], unmet: Mapping[Subject, Profiling]) -> None:
        """Profiles subjects in a session that is not timed. A model's cases share one trace, if it can hold them."""
        wanted = {subject: unmet[subject] for subject in found if unmet[subject] is not Profiling.NOTHING}
        may_spawn = any(subject.head.launched_as(WorkerLaunch).may_spawn for subject in wanted)
        if len(wanted) > 1 and not (may_spawn or self.options.keep_traces):
            with suppress(SideError, EventCapError):
                self._profile_from_load(found, wanted)
                return
        for subject, need in wanted.items():
            learnt = self._learnt(subject)
            while learnt.can_profile:
                try:
                    self._profile_from_load(found, {subject: need})
                    break
                except SideError as error:
                    self._stop_profiling(subject, error)
                except EventCapError:
                    learnt.can_profile = not learnt.overflows
                    learnt.overflows = True
                    fate = "one cold run a process was profiled" if learnt.can_profile else "there are no op times"
                    subject.warn(f"The model's runs overflow the profiler's cap on events, so {fate}.")

    def _profile_from_load(self, found: Mapping[Subject, Samples], wanted: Mapping[Subject, Profiling]) -> None:
        purpose = Purpose(profile_folder=self.scratch.new_directory("profiles"))
        with Session(next(iter(wanted)).sides, purpose, self.rng, self.scratch) as session:
            made: dict[Subject, ProfiledRuns] = {}
            for subject, need in wanted.items():
                if made:
                    session.leave()
                learnt = self._learnt(subject)
                warm = Visit(session, subject, learnt, self.cases(session, subject)).warm_up(learnt.overflows)
                if learnt.overflows and not session.launch.may_spawn:
                    made[subject] = ProfiledRuns({role: ran.timings for role, ran in warm[0].items()}, [False])
                else:
                    warm_up = sum(len(batch[Role.HEAD].timings) for batch in warm)
                    made[subject] = self._profile(session, subject, need, warm_up)
            settings = session.pair.ask_all(call(Workload.settings))
            profiles = self._read(session, made)
            to_locate = [each for each, need in wanted.items() if need is Profiling.TIMES or each.needs_modules]
            self._complete(session, profiles, to_locate)
        for subject in wanted:
            for role, sample in found[subject].items():
                sample.profile = profiles[subject][role]
                sample.settings |= settings[role]  # Some show only under the profiler.


def _files_of(subject: Subject, session: Session) -> dict[Role, str]:
    """Finds the file that defines a subject in each side's suite. Returns none unless that is enough for all."""
    files = {}
    for role, side in subject.sides.items():
        listing = session.loaded[role].listing
        if listing and (entry := listing.cases.get(side.discovered)) and entry.is_apart:
            files[role] = entry.file
    return files if len(files) == len(subject.sides) else {}
