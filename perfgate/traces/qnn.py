"""Reads the CSV that ONNX Runtime's QNN provider writes, which times each node on the NPU in cycles."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import BinaryIO

from perfgate.errors import PerfgateError
from perfgate.runtimes.onnxruntime import ONNXRUNTIME, QNN
from perfgate.traces.trace import Node, Trace

HEADER = re.compile(rb"(?i)\s*(?=.*Event Identifier).*Unit of Measurement")
COLUMNS = ("message", "time", "unit of measurement", "event identifier")
NODE_NUMBER = re.compile(r"[: ]OpId_\d+(?: \(\w+\))?$")
KNOWN_OPS = ONNXRUNTIME.known_names("ops")
LOADING = ("FINALIZE", "INIT")
ON_THE_NPU, WHOLE_CALL = "Accelerator (execute) time", "QNN (execute) time"
# Each call of a partition is one of these, with its nodes inside. So its own time is what they leave.
PARTITION = Node("op", "QNN overhead", QNN)


@dataclass
class Call:
    """One call of one partition."""

    nodes: list[tuple[str, int, str]] = field(default_factory=list)  # Each one's name, time and unit.
    on_the_npu: dict[str, int] = field(default_factory=dict)  # By unit.
    whole_us: int = 0

    def node_times_ns(self) -> list[tuple[Node, float]]:
        cycles, us = self.on_the_npu.get("CYCLES"), self.on_the_npu.get("US")
        if any(unit != "US" for *_, unit in self.nodes) and not (cycles and us is not None):
            raise PerfgateError(f"a run lacks its two rows '{ON_THE_NPU}', so its cycles have no time. Record it again")
        us_a_cycle = (us or 0) / (cycles or 1)
        return [
            (Node("op", _op_in(name), QNN, "", name), 1000 * time * (1 if unit == "US" else us_a_cycle))
            for name, time, unit in self.nodes
        ]


def recognises(head: bytes) -> bool:
    return HEADER.match(head) is not None


def read(stream: BinaryIO) -> list[Trace]:
    trace, now_ns = Trace("qnn"), 0
    for run in _runs(calls_in(stream, trace)):
        trace.runs.add(0, now_ns, 1000 * sum(call.whole_us for call in run))
        for call in run:
            trace.add(PARTITION, 0, now_ns, 1000 * call.whole_us)
            add_inside(trace, call.node_times_ns(), 0, now_ns, 1000 * call.whole_us)
            now_ns += 1000 * call.whole_us
        now_ns += 1000
    return [trace]


def add_inside(trace: Trace, times_ns: Sequence[tuple[Node, float]], thread: int, start_ns: int, whole_ns: int) -> None:
    """Lays nodes end to end in a partition's call. They may overlap on the NPU's threads, and then shrink to fit."""
    fit = min(1, whole_ns / max(1, sum(time for _, time in times_ns)))
    for node, time in times_ns:
        trace.add(node, thread, start_ns, int(time * fit))
        start_ns += int(time * fit)


def calls_in(stream: BinaryIO, trace: Trace) -> list[Call]:
    """Reads the calls of the file's last session, adding warnings and defects to `trace`."""
    calls, call = list[Call](), Call()
    text = stream.read().decode(errors="replace").lstrip()
    separator = max(",;\t", key=text.partition("\n")[0].count)
    rows = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    try:
        for message, time, unit, what in _cells(rows):
            if message in LOADING and calls:
                calls, call = [], Call()
                trace.warnings[:] = ["The provider has appended to this CSV, so only its last session was read."]
            elif message == "NODE":
                call.nodes.append((NODE_NUMBER.sub("", what), int(time), unit))
            elif what.removesuffix(" (cycles)") == ON_THE_NPU:
                call.on_the_npu[unit] = int(time)
            elif what == WHOLE_CALL:
                calls.append(Call(call.nodes, call.on_the_npu, int(time)))
                call = Call()
    except (ValueError, csv.Error) as error:
        raise PerfgateError(f"line {rows.line_num} is damaged ({error}). Record the profile again") from error
    if call != Call():
        trace.defects.append("The profile is cut off, so only its complete runs were read. Record it again.")
    return calls


def _cells(rows: Iterator[list[str]]) -> Iterator[list[str]]:
    """Gives the `COLUMNS` of each whole row. The provider does not quote the commas in an identifier."""
    header = [each.strip().lower() for each in next(rows)]
    places = [header.index(name) for name in COLUMNS]
    for row in (each for each in rows if len(each) >= len(header)):
        name = slice(places[-1], places[-1] + 1 + len(row) - len(header))
        row[name] = [",".join(row[name]).rstrip(", \t")]
        yield [row[place].strip() for place in places]


def _runs(calls: list[Call]) -> list[list[Call]]:
    """Groups calls into runs. A model in several partitions calls each once in a run."""
    runs, seen = list[list[Call]](), set[tuple[str, ...]]()
    for call in calls:
        if (names := tuple(name for name, *_ in call.nodes)) in seen or not runs:
            runs.append([])
            seen.clear()
        runs[-1].append(call)
        seen.add(names)
    return runs


def _op_in(name: str) -> str:
    """Finds an op's type in a node's name, where exporters put it, or else gives the name."""
    words = re.findall(r"[A-Z][A-Za-z]+", name.rpartition("/")[2])
    return next((word for word in reversed(words) if word in KNOWN_OPS), name)
