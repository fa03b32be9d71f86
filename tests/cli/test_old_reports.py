"""A report never outlives the run that it describes, and the verdict does not depend on who reads it."""

import os
import subprocess
import sys

import pytest

from tests.repos import MODEL_CONFIG, REPLAY_CONFIG


@pytest.mark.parametrize(
    "words",
    [
        "check --json old --time-limit 5",
        "check --no-such-option --junit=old",
        "check --shard 9/2 --html old",
        "compare a.json b.json --dim x --markdown old",
        "show missing.json --json old",
        "report missing.json --bad --json old",
    ],
)
def test_a_run_that_ends_early_leaves_no_earlier_report(scripted, words):
    assert scripted.config(MODEL_CONFIG).write("old", "passed").run(*words.split()).status == 2
    assert "passed" not in (scripted.root / "old").read_text()


@pytest.mark.parametrize(
    "words", ["show --json input", "show --by op --json input", "show input --json input", "check --json input --help"]
)
def test_an_input_is_not_taken_for_an_old_report(scripted, words):
    scripted.write("input", "mine").run(*words.split())
    assert (scripted.root / "input").read_text() == "mine"


@pytest.mark.posix
@pytest.mark.parametrize(("microseconds", "status"), [(100, 0), (500, 1)])
def test_a_reader_that_goes_away_does_not_change_the_status(repo, microseconds, status):
    repo.config(REPLAY_CONFIG).timings(100).branch().timings(microseconds)
    read, write = os.pipe()
    os.close(read)
    done = subprocess.run([sys.executable, "-m", "perfgate", "check"], cwd=repo.root, stdout=write, stderr=write)
    os.close(write)
    assert done.returncode == status
