"""What `onnxruntime_perf_test` prints: a mean and no operators. Each benchmark in the file is a part."""

import re
from typing import BinaryIO

from perfgate.errors import PerfgateError
from perfgate.traces.trace import Means, Trace

SOURCE = "onnxruntime_perf_test"
MARK = re.compile(rb"(?:Session creation|Total inference|Average inference) time cost")
NUMBER = r"\d{1,15}(?:\.\d{1,20})?(?:[eE][-+]?\d\d?)?"
# Newer versions add "total" to the average, and the oldest put no space after the colon.
LINE = re.compile(
    r"(?P<started>Session creation time cost)"
    r"|Total inference requests:[^\S\n]*(?P<runs>\d{1,15})(?![\d.,])"
    rf"|Average inference time cost(?: total)?:[^\S\n]*(?P<mean_ms>{NUMBER})[^\S\n]*ms"
)


def recognises(head: bytes) -> bool:
    return MARK.search(head) is not None


def read(stream: BinaryIO) -> list[Trace]:
    parts: list[Trace] = []
    runs = started = 0
    text = stream.read().decode(errors="replace").replace("\xa0", " ")  # No-break spaces come from web pages.
    for found in LINE.finditer(text):
        if found["started"]:
            runs, started = 0, started + 1
        elif found["runs"]:
            runs = int(found["runs"])
        elif runs:
            means = Means(runs, float(found["mean_ms"]) * 1000, [])
            parts.append(Trace(SOURCE, f"report {len(parts) + 1}", means=means))
            runs = 0
    if not parts:
        raise PerfgateError(
            "this onnxruntime_perf_test output has no 'Total inference requests' followed by an 'Average inference "
            "time cost' in ms, so the tool failed or the text was cut or changed. Give all that it prints"
        )
    for part in parts:
        part.warnings.append(
            "For operator times, run onnxruntime_perf_test with -p PREFIX and give the JSON profile that it writes."
        )
        if started > len(parts):
            part.warnings.append(f"Benchmarks that ended with no results are left out ({started - len(parts)}).")
    return parts
