"""Which kind of machine this is. Nothing here names the host or the user."""

import platform
import re
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import psutil


def host_with(accelerator: str | None) -> str:
    """Describes this machine and its accelerator. Timings are only compared between equal descriptions."""
    return f"{this_host()}, {_graphics_cards() or accelerator}" if accelerator else this_host()


@cache
def this_host() -> str:
    return f"{_processor()}, {psutil.cpu_count()} cores, {platform.system()} {platform.machine()}"


def _processor() -> str:
    if sys.platform == "darwin":
        return _output("sysctl", "-n", "machdep.cpu.brand_string")
    if sys.platform == "linux":
        first = Path("/proc/cpuinfo").read_text(errors="replace").split("\n\n")[0]
        facts = dict(re.findall(r"^(.+?)\s*: (.*)$", first, re.MULTILINE))
        # Virtual machines often give one name to several generations, so the numbers go with it.
        numbers = [facts[key] for key in ("cpu family", "model", "CPU implementer", "CPU part") if key in facts]
        return f"{' '.join(facts.get('model name', 'CPU').split())} ({'/'.join(numbers)})"
    return platform.processor()


@cache
def _graphics_cards() -> str:
    return _output("nvidia-smi", "--query-gpu=name", "--format=csv,noheader") if shutil.which("nvidia-smi") else ""


def _output(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return "" if done.returncode else ", ".join(done.stdout.strip().splitlines())


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
