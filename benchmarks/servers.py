"""The gate's verdicts on the recipes' two servers: python -m benchmarks.servers FOLDER

It needs the `dev` extra, llama-server and the load tool hey, and Linux with two or more cores. It can be stopped and
taken up again.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import time
import urllib.request
from contextlib import suppress
from pathlib import Path
from statistics import fmean, median, stdev
from typing import Any

from benchmarks.workspace import BIN, git, timed
from perfgate.config.load import load_config
from perfgate.run.servers import free_ports
from tests.served_models import encoder, write_llama

RECIPES = Path(__file__).parents[1] / "docs/recipes.md"
SERVERS = {"fastapi": "A FastAPI server", "llama": "An LLM server"}
# After each batch, the server spins for a quarter of the processor time that it has used since the last spin.
SPIN = """import time

spun = [0.0]


def spin():
    until = time.process_time() * 1.25 - spun[0] * 0.25 if spun[0] else 0
    while time.process_time() < until:
        pass
    spun[0] = time.process_time()


MAX_BATCH"""
LOCKED = """    async with lock:
        waiting.put_nowait((x, answer))
        await answer
"""
EDITS = {
    ("fastapi", "none"): [("serve.py", "MAX_BATCH = 8", "MAX_BATCH = 8  # Rows.")],
    ("fastapi", "20% less throughput"): [
        ("serve.py", "\nMAX_BATCH", f"\n{SPIN}"),
        ("serve.py", "        for (_, answer)", "        spin()\n        for (_, answer)"),
    ],
    ("fastapi", "no batching"): [("serve.py", "MAX_BATCH = 8", "MAX_BATCH = 1")],
    ("fastapi", "a lock"): [
        ("serve.py", "    waiting.put_nowait((x, answer))\n", LOCKED),
        ("serve.py", "waiting = ", "lock = asyncio.Lock()\nwaiting = "),
    ],
    ("llama", "none"): [("perfgate.yaml", "  chat:", "  chat:  # The same.")],
    ("llama", "20% less throughput"): [],  # Its model is wider.
    ("llama", "1 slot"): [("perfgate.yaml", "--parallel 8", "--parallel 1")],
}
MANY = ("none", "20% less throughput")
WIDER = 1248  # The feed-forward size that costs about 20% of the throughput.


def project(folder: Path, server: str, change: str) -> Path:
    root = folder / re.sub(r"\W+", "-", f"{server} {change}")
    if root.exists():
        return root
    (root / "models").mkdir(parents=True)
    recipe = RECIPES.read_text("utf-8").split(f"## {SERVERS[server]}\n")[1].split("\n## ")[0]
    for name, text in re.findall(r"^`(\S+)`:\n\n```\w+\n(.*?)^```", recipe, re.MULTILINE | re.DOTALL):
        text = re.sub(r" +first_item:.*\n", "", text) if change in MANY else text
        (root / name).write_text(text.replace("[1, 8]", "8"))
    if server == "fastapi":
        (root / "models/encoder.onnx").write_bytes(encoder().SerializeToString())
    else:
        write_llama(root / "models/chat.gguf")
    git(root, "init", "--initial-branch=main")
    git(root, "add", "--all")
    git(root, "commit", "--message=base")
    git(root, "checkout", "-b", "head")
    for name, old, new in EDITS[server, change]:
        text = (root / name).read_text()
        assert old in text
        (root / name).write_text(text.replace(old, new, 1))
    if not EDITS[server, change]:
        write_llama(root / "models/chat.gguf", hidden=WIDER)
    git(root, "commit", "--all", "--message=change")
    return root


def check(root: Path) -> dict[str, Any]:
    seconds, done = timed(root, BIN / "perfgate", "check", "--baseline", "main", "--json", "-")
    (case,) = json.loads(done.stdout)["cases"]
    assert not case["error"], case["error"]
    throughput = next(each for each in case["checks"] if each["name"] == "throughput")
    head = {name: median(each[name] for each in case["samples"]["head"]) for name in ("throughput", "latency_us")}
    outcome = {"verdict": case["verdict"], "caught": throughput["verdict"] == "fail", "loss": throughput["value"]}
    return outcome | head | {"seconds": seconds, "pairs": case["pairs"]}


def with_hey(root: Path, seconds: int = 3) -> dict[str, float]:
    """Starts the head's server on one core, and loads it from another."""
    benchmark = load_config((root / "perfgate.yaml").read_bytes(), "").cases[0].benchmark
    (port,), (request,), cores = free_ports(1), benchmark.request, sorted(os.sched_getaffinity(0))
    words = ["taskset", "-c", str(cores[0]), *(each.replace("{port}", str(port)) for each in benchmark.server)]
    env = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "ORT_DISABLE_TELEMETRY": "1"}
    url, body = f"http://127.0.0.1:{port}{request.path}", json.dumps(request.body)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(words, cwd=root, env=env, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(300):
                with suppress(OSError):
                    opener.open(urllib.request.Request(url, body.encode(), {"Content-Type": "application/json"})).read()
                    break
                time.sleep(0.1)
            hey = shlex.split(f"taskset -c {cores[1]} hey -c 8 -m POST -T application/json -z")
            for duration in (1, seconds):
                said = subprocess.run([*hey, f"{duration}s", "-d", body, url], capture_output=True, text=True).stdout
        finally:
            server.kill()
    assert re.findall(r"\[(\d+)\]\s+\d+ responses", said) == ["200"], said
    figures = r"\[200\]\s+(\d+)", r"Total:\s+(\S+)", r"50% in (\S+)"
    answered, total_s, latency_s = (float(re.findall(each, said)[0]) for each in figures)
    return {"throughput": answered / total_s * request.body.get("max_tokens", 1), "latency_us": latency_s * 1e6}


def spread(rows: list[dict[str, Any]], name: str, scale: float = 1) -> str:
    values = [row[name] * scale for row in rows]
    return f"{fmean(values):.1f} ({stdev(values):.1f})" if len(values) > 1 else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--trials", type=int, default=30)
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    roots, log = {key: project(folder, *key) for key in EDITS}, folder / "trials.json"
    rows: dict[str, list[dict[str, Any]]] = json.loads(log.read_text()) if log.exists() else {}
    for trial in range(arguments.trials):
        for (server, change), root in roots.items():
            wanted = {"perfgate": (trial + 1 if change in MANY else 1, check)}
            wanted["hey"] = (trial // 4 + 1 if change == "none" else 0, with_hey)
            for tool, (count, measure) in wanted.items():
                if len(own := rows.setdefault(f"{server} | {change} | {tool}", [])) < count:
                    own.append(measure(root))
                    log.write_text(json.dumps(rows))
    print("| Server | Change | Tool | Trials | Failed | On throughput | Inconclusive | Loss, % | Time | Items/s | ms |")
    for name, own in ((name, own) for name, own in rows.items() if own):
        cells = [""] * 5
        if "verdict" in own[0]:
            verdicts, seconds = [row["verdict"] for row in own], median(row["seconds"] for row in own)
            counts = verdicts.count("fail"), sum(row["caught"] for row in own), verdicts.count("inconclusive")
            cells = [*map(str, counts), spread(own, "loss", 100), f"{seconds:.0f} s"]
        cells += [spread(own, "throughput"), spread(own, "latency_us", 1e-3)]
        print(f"| {name} | {len(own)} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
