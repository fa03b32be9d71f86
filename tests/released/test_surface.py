"""What was released keeps working. `surface.txt` may gain lines, and never loses one."""

from pathlib import Path

import msgspec
import pytest

import perfgate
from perfgate.reports.history_text import for_a_terminal
from perfgate.reports.history_text import render as as_markdown
from tests.released.surface import surface
from tests.repos import PROJECT

HERE = Path(__file__).parent
FORMAT_1 = PROJECT / "tests/formats/1"


def test_every_released_option_key_and_name_is_still_there():
    assert set((HERE / "surface.txt").read_text("utf-8").splitlines()) - set(surface()) == set()


@pytest.mark.parametrize("folder", [".", "python", "suite"])
@pytest.mark.parametrize(
    ("name", "flags"), [("terminal.txt", []), ("report.md", ["--markdown", "-"]), ("junit.xml", ["--junit", "-"])]
)
def test_a_result_of_format_1_renders_as_it_did(scripted, folder, name, flags):
    run = scripted.run("report", FORMAT_1 / folder / "result.json", *flags)
    assert run.out == (HERE / "reports" / folder / name).read_text("utf-8")


@pytest.mark.parametrize(("name", "render"), [("history.txt", for_a_terminal), ("history.md", as_markdown)])
def test_a_history_of_format_1_renders_as_it_did(name, render):
    history = msgspec.json.decode((FORMAT_1 / "history.json").read_bytes(), type=perfgate.History)
    assert render(history) == (HERE / "reports" / name).read_text("utf-8")
