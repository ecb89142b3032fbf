"""Checks that the manual matches the code and has no broken link."""

import re
import tomllib
from pathlib import Path

import pytest

from hostactors.cli.app import get_command_tree
from hostactors.commands.registry import COMMANDS
from tests.docs import reference
from tests.support.shell_commands import iter_shell_commands

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("skills/*/SKILL.md")])
ARCHITECTURE = (ROOT / "docs/architecture.md").read_text()


def test_reference_is_up_to_date():
    assert reference.PATH.read_text() == reference.render_reference(), (
        "run: ./dev run python -m tests.docs.reference"
    )


def test_every_command_has_help():
    assert [command_path for command_path, command in iter_shell_commands() if not command.help] == []
    assert [name for name, command in COMMANDS.items() if not command.description] == []


def test_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target_path = page.parent / path if path else page
        assert target_path.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target_path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_commands_named_in_docs_and_messages_exist():
    sources = [path for directory in ("hostactors", "bridge") for path in (ROOT / directory).rglob("*.py")]
    for path in [*PAGES, *sources]:
        for command_path in re.findall(
            r"(?:`|^\$ )hostactors((?: [a-z][a-z-]+\b)+)", path.read_text(), re.MULTILINE
        ):
            command = get_command_tree(include_json_commands=True)
            for name in command_path.split():
                if hasattr(command, "commands"):
                    assert name in command.commands, f"{path}: hostactors{command_path}"
                    command = command.commands[name]
                else:
                    break


def resolve_source_path(path):
    """Return the source file that `docs/architecture.md` refers to by an abbreviated path."""
    directory, _, remainder = path.partition("/")
    if directory in ("bridge", "store"):
        return ROOT / directory / f"hostactors_{directory}" / remainder
    return ROOT / "hostactors" / path


def test_architecture_lists_the_enforced_layers():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    (layers,) = (contract["layers"] for contract in contracts if "containers" in contract)
    assert re.findall(r"^\| `([a-z_]+)` \|", ARCHITECTURE, re.MULTILINE) == layers


def test_architecture_names_existing_files_and_functions():
    paths = re.findall(r"`(\w+/[\w/]+\.(?:py|js))`", ARCHITECTURE)
    assert [path for path in paths if not resolve_source_path(path).exists()] == []

    steps = re.findall(r"^\| `([\w/]+\.(?:py|js))` \| (.*?) \|", ARCHITECTURE, re.MULTILINE)
    assert len(steps) > 30
    for path, functions in steps:
        source = resolve_source_path(path).read_text()
        for name in re.findall(r"`(\w+)`", functions):
            assert re.search(rf"^ *(async )?(def )?#?{name}\(", source, re.MULTILINE), f"{path}: {name}"
