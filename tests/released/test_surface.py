"""What was released keeps working. `surface.txt` may gain lines, and never loses one."""

from pathlib import Path

import pytest

from tests.released.surface import surface
from tests.repos import PROJECT, run_cli

HERE = Path(__file__).parent


def test_every_released_option_key_and_name_is_still_there():
    assert set((HERE / "surface.txt").read_text("utf-8").splitlines()) - set(surface()) == set()


@pytest.mark.parametrize(
    ("name", "flags"), [("terminal.txt", []), ("report.md", ["--markdown", "-"]), ("junit.xml", ["--junit", "-"])]
)
def test_a_result_of_format_1_renders_as_it_did(name, flags, tmp_path):
    run = run_cli("report", PROJECT / "tests/formats/1/result.json", *flags, cwd=tmp_path)
    assert run.out == (HERE / "reports" / name).read_text("utf-8")
