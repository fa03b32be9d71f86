"""The manual's configs, commands and links."""

import re
import subprocess
import sys

import pytest
import yaml
from typer.main import get_command

import perfgate
from perfgate.cli.main import app
from perfgate.config.load import load_config
from perfgate.config.schema import RuntimeOptions, Settings
from tests.onnx_models import stack
from tests.repos import PROJECT

PAGES = [PROJECT / "README.md", PROJECT / "CONTRIBUTING.md", *sorted(PROJECT.glob("docs/**/*.md"))]


def read(page):
    return (PROJECT / page).read_text("utf-8")


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", read(page), re.MULTILINE | re.DOTALL)
    assert found
    return found


def shell(script, repo):
    return subprocess.run(["sh", "-ec", script], cwd=repo.root, capture_output=True, encoding="utf-8")


@pytest.mark.posix
def test_the_readme_leads_from_nothing_to_a_failing_and_then_an_approved_change(repo):
    start, check, approve = blocks("README.md", "sh")
    assert shell(start, repo.write("encoder.onnx", stack(2))).returncode == 0
    # With so wide a budget, noise cannot upset the approval.
    repo.write(
        "configs/perfgate.yaml", (repo.root / "configs/perfgate.yaml").read_text("utf-8").replace(": 5%", ": 50%")
    )
    repo.branch().write("encoder.onnx", stack(8)).commit()
    assert shell(check, repo).returncode == 1
    done = shell(approve, repo)
    assert done.returncode == 0 and "ACCEPTED" in done.stdout, done.stdout + done.stderr


@pytest.mark.posix
def test_the_guide_leads_to_a_passing_check_and_a_workflow(repo):
    script = "".join(blocks("docs/start.md", "sh")).replace("--always-measure", "--always-measure --time-limit 2s")
    done = shell(script, repo.write("encoder.onnx", stack(2)))
    assert done.returncode == 0 and "pairs" in done.stdout, done.stdout + done.stderr
    assert "perfgate" in yaml.safe_load((repo.root / ".github/workflows/perfgate.yml").read_bytes())["jobs"]


@pytest.mark.slow
@pytest.mark.posix
def test_the_commands_page_runs_on_the_smallest_config(repo):
    config = blocks("docs/config.md", "yaml")[0] + "    budgets: {latency: {max_regression: 50%}}"
    repo.config(config).write("models/encoder.onnx", stack()).branch()
    repo.write("test_speed.py", blocks("docs/commands.md", "python")[0])
    done = shell(f"{blocks('docs/commands.md', 'sh')[0]}\n{sys.executable} -m pytest -q", repo)
    assert done.returncode == 0 and "1 passed in" in done.stdout, done.stdout + done.stderr


def test_every_config_loads():
    examples = [
        text
        for page in (
            "config",
            "budgets",
            "builds",
            "baselines",
            "recipes",
            "inputs",
            "python",
            "outputs",
            "suites",
            "servers",
            "devices",
            "reference/environments",
        )
        for text in blocks(f"docs/{page}.md", "yaml")
    ]
    for text in [*examples, read("configs/perfgate.yaml")]:
        assert load_config(text.encode(), "example").cases


def test_every_key_command_input_and_public_name_is_described():
    action = yaml.safe_load(read("action.yml"))
    for page, names in {
        "docs/config.md": [*Settings.model_fields, *RuntimeOptions.model_fields],
        "docs/commands.md": [*get_command(app).commands, *perfgate.__all__],
        "docs/ci.md": [*action["inputs"], *action["outputs"]],
    }.items():
        assert [name for name in names if not re.search(rf"`{name}\b|^ *{name}:", read(page), re.MULTILINE)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(PROJECT).as_posix())
def test_options_and_links_exist(page):
    commands = get_command(app).commands
    for name, rest in re.findall(r"perfgate (\w+)((?: [^\n`|]*)?)", read(page)):
        if name in commands:
            known = {flag for option in commands[name].params for flag in option.opts}
            assert set(re.findall(r"(?<= )--?[a-z][a-z-]*", rest)) <= known
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", read(page)):
        target = page.parent / path if path else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", read(target).lower().replace(".", ""), re.MULTILINE) if anchor else []
        assert not anchor or anchor.replace("-", " ") in headings
