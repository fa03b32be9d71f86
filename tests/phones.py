"""A stand-in for adb and its phone. A model is a file that holds its milliseconds."""

import os

ADB = r"""#!/bin/sh
home=$(cd "$(dirname "$0")/.."; pwd)
echo "$*" >> "$home/calls"
[ -e "$home/unplugged" ] && [ "$1" = shell ] && { echo "adb: device offline" >&2; exit 1; }
verb=$1; shift
on_device() { echo "$*" | sed "s|/data/local/tmp|$home/device|g"; }
case $verb in
  push) cp "$1" "$(on_device "$2")";;
  pull) cp -r "$(on_device "$1")" "$2";;
  shell) cd "$home/device"; sh -c "$(on_device "$@")";;
esac
"""
# Each run makes the next one slower by `heat` percent.
TOOL = r"""#!/bin/sh
cd "$(dirname "$0")"
for word; do case $word in --graph=*) model=${word#*=};; esac; done
date +%s.%N >> starts
us=$(( $(cat "$model") * 10 * (100 + $(cat heat) * $(wc -l < starts)) + $(wc -l < starts) )) || exit
echo "INFO: Running benchmark for at least 50 iterations and at least 1 seconds but terminate if exceeding 150 seconds."
echo "INFO: count=50 first=$us curr=$us min=$us max=$us avg=$us std=0"
echo "INFO: Inference timings in us: Init: 900, First inference: $us, Warmup (avg): $us, Inference (avg): $us"
"""


class Phone:
    def __init__(self, folder, monkeypatch):
        self.folder = folder
        for path, text in {"bin/adb": ADB, "device/benchmark_model": TOOL, "device/heat": "0"}.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text)
            (folder / path).chmod(0o700)
        monkeypatch.setenv("PATH", f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}")

    @property
    def pushes(self):
        return [
            line.split()[-1] for line in (self.folder / "calls").read_text().splitlines() if line.startswith("push")
        ]
