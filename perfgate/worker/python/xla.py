"""Records JAX's operators with XLA's profiler, and finds their shapes and lines in the compiled programs."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path
from typing import Any, Iterator

from .own_files import is_own

INSTRUCTION = re.compile(r"^ +(?:ROOT )?%(\S+) = (\(.*?\)|\S+) ([\w-]+)\((.*?)\)(.*)", re.MULTILINE)
COMPUTATION = re.compile(r"^%(\S+) .*{\n((?: .*\n)*)}", re.MULTILINE)
FRAME = re.compile(r"stack_frame_id=(\d+)")
TENSOR = re.compile(r"(\w+)(\[[\d,]*\])")
TYPES = {"f": "float", "bf": "bfloat", "s": "int", "u": "uint", "c": "complex", "pred": "bool"}


class XlaProfiler:
    """One profile, from when it is made."""

    def __init__(self, jax: Any, root: Path) -> None:
        self._jax = jax
        self._root = root
        self._folder = tempfile.TemporaryDirectory()
        options = jax.profiler.ProfileOptions()
        options.python_tracer_level = 0
        jax.profiler.start_trace(self._folder.name, profiler_options=options)

    def finish(self, zero_ns: int) -> list[dict[str, Any]]:
        """Lists each op's name, shape and lines, with the thread, start and duration of its calls."""
        self._jax.profiler.stop_trace()
        with self._folder as folder:
            data = self._jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
        planes = list(data.planes)
        started_ns = max(dict(plane.stats).get("profile_start_time", 0) for plane in planes) - zero_ns
        calls: dict[tuple[str, str], list[tuple[int, int, int]]] = {}
        for thread, line in enumerate(line for plane in planes for line in plane.lines):
            for event in line.events:
                if "hlo_op" in (facts := dict(event.stats)):
                    call = thread, started_ns + int(event.start_ns), int(event.duration_ns)
                    calls.setdefault((facts.get("hlo_module", ""), facts["hlo_op"]), []).append(call)
        names = {module for module, _ in calls}
        programs = self._jax.devices()[0].client.live_executables()
        modules = [module for program in programs for module in program.hlo_modules() if module.name in names]
        known = {(module.name, name): facts for module in modules for name, facts in self._ops_in(module.to_string())}
        return [{"name": op[1].partition(".")[0], **known.get(op, {}), "calls": own} for op, own in calls.items()]

    def _ops_in(self, program: str) -> Iterator[tuple[str, dict[str, Any]]]:
        """Reads a program's text. A fusion has the name and the stack of its last op, and the lines of all."""
        instructions = INSTRUCTION.findall(program)
        shapes = {name: ", ".join(map(_tensor, TENSOR.findall(shape))) for name, shape, *_ in instructions}
        files = dict(re.findall(r'^(\d+) "(.*)"$', program.partition("FunctionNames")[0], re.MULTILINE))
        lines = {n: (files[file], int(line)) for n, file, line in _table(program, r"file_name_id=(\d+).*? line=(\d+)")}
        frames = {n: (lines[at], str(int(up) - 1)) for n, at, up in _table(program, r"file_location_id=(\d+).*=(\d+)")}
        computations = dict(COMPUTATION.findall(program))

        def own_stack(frame: str) -> list[tuple[str, int]]:
            stack: list[tuple[str, int]] = []
            while frame in frames and len(stack) < len(frames):
                line, frame = frames[frame]
                stack.insert(0, line)
            return [(Path(file).relative_to(self._root).as_posix(), n) for file, n in stack if is_own(file, self._root)]

        for name, _, kind, operands, rest in instructions:
            op = "".join(re.findall(r'op_name="(?:[^"]*/)?([^"]*)"', rest)[:1]) or kind
            inputs = ", ".join(shapes.get(operand, "") for operand in re.findall(r"%([\w.-]+)", operands))
            stack = own_stack("".join(FRAME.findall(rest)))
            body = computations.get("".join(re.findall(r"calls=%([\w.-]+)", rest)), "")
            fused = [line for frame in FRAME.findall(body) for line in own_stack(frame)]
            yield name, {"name": op, "shape": f"{inputs} -> {shapes[name]}", "lines": stack, "fused": fused}


def _table(program: str, fields: str) -> list[Any]:
    return re.findall(rf"^(\d+) {{{fields}", program, re.MULTILINE)


def _tensor(found: tuple[str, str]) -> str:
    return re.sub(r"^[a-z]+", lambda kind: TYPES.get(kind[0], kind[0]), found[0]) + found[1]
