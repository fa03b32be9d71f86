"""ONNX Runtime's events in a Windows .etl file: one part for each session that ran.

Every build logs when a run starts and stops. An instrumented build also logs the end of each op.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple
from uuid import UUID

from more_itertools import map_reduce

from perfgate.errors import PerfgateError
from perfgate.traces.etl import EtlFile, Event, is_etl
from perfgate.traces.trace import LONGEST_NS, Node, Trace
from perfgate.traces.tracelogging import decode, event_name

PROVIDER = UUID("3a26b1ff-7484-7484-7484-15261f42614d")
START, STOP = 1, 2
# Op times are cut to whole µs, so an overlap up to this long says nothing about nesting.
ROUNDING_NS = 1000

LATENCY_ONLY = (
    "Stock builds of ONNX Runtime log no operators to ETW. For per-op times, record with its JSON "
    "profiler (SessionOptions.enable_profiling)."
)
UNNAMED_SESSION = (
    "This version of ONNX Runtime does not log which session ran, so if the process ran several models, "
    "their runs are mixed. Versions from 1.23 tell them apart."
)

# An activity in instrumented builds, a number in stock builds from 1.23, and otherwise unknown.
Session = bytes | int | None

recognises = is_etl


class _Edge(NamedTuple):
    """The start or stop of a run."""

    time_ns: int
    thread: int
    starts: bool
    pair: Session  # The same in a start and its stop.
    session: Session


class _Op(NamedTuple):
    time_ns: int  # Its end.
    thread: int
    type: str
    duration_ns: int


@dataclass
class _Run:
    start: _Edge
    end_ns: int = 0
    ops: list[_Op] = field(default_factory=list)


@dataclass
class _Process:
    steps: list[_Edge | _Op] = field(default_factory=list)
    model_names: dict[Session, str] = field(default_factory=dict)


def read(stream: BinaryIO) -> list[Trace]:
    file, damaged = EtlFile(stream), 0
    processes: dict[int, _Process] = defaultdict(_Process)
    for event in file.events(PROVIDER.bytes_le):
        try:
            _note(event, processes[event.process])
        except ValueError:
            damaged += 1
    defects = file.defects
    if damaged:
        defects.append(f"Some ONNX Runtime events could not be decoded ({damaged}). Record the trace again.")
    parts = [part for number, process in processes.items() for part in _parts(number, process, defects)]
    if not parts:
        cause = (
            "the trace holds ONNX Runtime events but no whole run. Record at level 5 while the model runs, "
            "without calling disable_telemetry_events()"
            if processes
            else f"the trace holds no ONNX Runtime events. Record provider {PROVIDER} at level 5"
        )
        raise PerfgateError(" ".join([f"{cause}.", *defects]).removesuffix("."))
    return sorted(parts, key=lambda part: (-len(part.runs), part.runs.start_ns[0]))


def _note(event: Event, process: _Process) -> None:
    time_ns, thread = event.time_ns, event.thread
    if abs(time_ns) >= LONGEST_NS // 2:
        raise ValueError("an event's time is impossible")
    match event_name(event.schema):
        case "OpEnd":
            match decode(event.schema, event.payload):
                case {"op_name": str(op), "time": int(time_us)} if op and 0 <= time_us * 1000 < LONGEST_NS:
                    process.steps.append(_Op(time_ns, thread, op, time_us * 1000))
                case _:
                    raise ValueError("an OpEnd event lacks its name or time")
        case "OrtRun" if event.opcode in (START, STOP):
            starts = event.opcode == START
            process.steps.append(_Edge(time_ns, thread, starts, event.activity, event.related_activity))
        case "EvaluationStart" | "EvaluationStop" as name:
            number = decode(event.schema, event.payload).get("sessionId")
            session = number if isinstance(number, int) else None
            process.steps.append(_Edge(time_ns, thread, name == "EvaluationStart", session, session))
        case "SessionCreation" | "SessionCreation_CaptureState":
            fields = decode(event.schema, event.payload)
            number, model = (fields.get("sessionId"), fields.get("modelFileName") or fields.get("modelGraphName"))
            if isinstance(number, int) and isinstance(model, str):
                process.model_names[number] = model


def _parts(number: int, process: _Process, defects: list[str]) -> list[Trace]:
    steps = sorted(process.steps, key=lambda step: step.time_ns)
    if any(isinstance(step, _Edge) and isinstance(step.pair, bytes) for step in steps):
        # An instrumented build logs each run twice: as OrtRun, and as an evaluation.
        steps = [step for step in steps if isinstance(step, _Op) or isinstance(step.pair, bytes)]
    runs, left_out = _pair(steps)
    parts: dict[Session, Trace] = {}
    for run in runs:
        session = run.start.session
        if session not in parts:
            title = f"process {number}, session {session if isinstance(session, int) else len(parts) + 1}"
            if model := process.model_names.get(session):
                title += f" ({model})"
            parts[session] = Trace("etw", title)
        _add_run(parts[session], run)
    for session, part in parts.items():
        if left_out["starts"] or left_out["stops"]:
            part.warnings.append(
                f"Runs that were not recorded whole are left out (starts with no stop: {left_out['starts']}, "
                f"stops with no start: {left_out['stops']})."
            )
        if session is None:
            part.warnings.append(UNNAMED_SESSION)
        if not part.events:
            part.warnings.append(LATENCY_ONLY)
        part.defects += defects
        if left_out["ambiguous"]:
            part.defects.append(
                f"Operator events on pool threads ({left_out['ambiguous']}) could belong to several sessions "
                "that ran at once, and are left out. Record one session at a time."
            )
    return list(parts.values())


def _pair(steps: list[_Edge | _Op]) -> tuple[list[_Run], Counter[str]]:
    """Pairs starts with stops into runs with their ops, and counts the events that fit in none."""
    runs: list[_Run] = []
    left_out: Counter[str] = Counter()
    running: dict[int, list[_Run]] = {}  # By thread, outermost first.
    for step in steps:
        stack = running.get(step.thread, [])
        if isinstance(step, _Op):
            # OpEnd names no session, and in parallel mode its thread is not its run's.
            owners = stack[-1:] or [others[-1] for others in running.values()]
            if len({run.start.session for run in owners}) > 1:
                left_out["ambiguous"] += 1
            elif owners:
                max(owners, key=lambda run: run.start.time_ns).ops.append(step)
        elif step.starts:
            running.setdefault(step.thread, stack).append(_Run(step))
        elif (depth := _depth_of(step, stack)) is None:
            left_out["stops"] += 1
        else:
            stack[depth].end_ns = step.time_ns
            runs.append(stack[depth])
            left_out["starts"] += len(stack) - depth - 1
            del stack[depth:]
            if not stack:
                del running[step.thread]
    left_out["starts"] += sum(map(len, running.values()))
    return runs, left_out


def _depth_of(stop: _Edge, stack: list[_Run]) -> int | None:
    return next((depth for depth in reversed(range(len(stack))) if stack[depth].start.pair == stop.pair), None)


def _add_run(trace: Trace, run: _Run) -> None:
    """Adds a run and its ops. Their starts are only known roughly, so each self time follows the one before."""
    trace.runs.add(run.start.thread, run.start.time_ns, run.end_ns - run.start.time_ns)
    for thread, ops in map_reduce(run.ops, lambda op: op.thread).items():
        start_ns = run.start.time_ns
        outermost: list[_Op] = []
        for op in ops:
            own_ns = op.duration_ns
            # Control flow is logged after the ops of its subgraph.
            while outermost and outermost[-1].time_ns > op.time_ns - op.duration_ns + ROUNDING_NS:
                own_ns = max(0, own_ns - outermost.pop().duration_ns)
            outermost.append(op)
            start_ns = max(start_ns, op.time_ns - own_ns)  # Another run may have used the thread since its last op.
            trace.add(Node("op", op.type), thread, min(start_ns, run.end_ns), own_ns)
            start_ns += own_ns
