"""Pairs run side by side only if each keeps to one core and to itself."""

import os
import sys

import pytest

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs Linux and two cores"
)
# Each process says which cores it started on, and its hash seed. The probe does not see a write through a descriptor.
BENCHMARK = """
import os
said = f"{{sorted(os.sched_getaffinity(0))}};{{os.environ['PYTHONHASHSEED']}}\\n"
os.write(os.open({log!r}, os.O_RDWR | os.O_APPEND), said.encode() if "PERFGATE_PROBE" not in os.environ else b"")
def setup():
    {setup}
    return lambda: sum(range({{size}}))
"""


def starts(live, tmp_path, *arguments, setup="pass", settings=""):
    (log := tmp_path / "tmp/log").parent.mkdir()
    log.touch()
    source = BENCHMARK.replace("{{size}}", "SIZE").format(log=str(log), setup=setup)
    budgets = "budgets: {latency: {max_regression: 900%}}"
    live.config(f"shared_caches: [{log.parent}]\nbenchmarks: {{net: {{python: 'b.py:setup', {budgets}, {settings}}}}}")
    live.write("b.py", source.replace("SIZE", "900")).branch().write("b.py", source.replace("SIZE", "901"))
    assert live.check(*arguments, env={"PERFGATE_FORK": "0"}).status == 0
    return [line.split(";") for line in log.read_text().splitlines()]


@pytest.mark.slow
def test_later_pairs_each_have_a_core_and_every_pair_its_own_hash_seed(live, tmp_path):
    found = starts(live, tmp_path, "--jobs=2", setup="os.system('uname')")
    cores_by_seed = {seed: {cores for cores, other in found if other == seed} for _, seed in found}
    assert len(found) == 2 * len(cores_by_seed) and all(len(cores) == 1 for cores in cores_by_seed.values())
    assert len({cores for cores, _ in found[2:6]}) == 2 and all("," not in cores for cores, _ in found[2:])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        (["--jobs=1"], {}),
        (["--jobs=2"], {"setup": "open('cache.bin', 'w').close()"}),
        (["--jobs=2"], {"setup": "os.system('true')"}),
        (["--jobs=2"], {"settings": "threads: 2"}),
    ],
)
def test_pairs_that_could_meet_run_alone(live, tmp_path, arguments, options):
    assert all("," in cores for cores, _ in starts(live, tmp_path, *arguments, **options))


@pytest.mark.slow
def test_processes_that_meet_unseen_are_run_again_alone(live):
    source = "import os, time\ndef setup():\n    os.mkdir('work'); time.sleep(0.3); yield lambda: {}; os.rmdir('work')"
    live.config("benchmarks: {net: {python: 'b.py:setup', budgets: {latency: {max_regression: 900%}}}}")
    assert live.write("b.py", source.format(1)).branch().write("b.py", source.format(2)).check("--jobs=2").status == 0
