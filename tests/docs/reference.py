"""Generate docs/reference.md from the CLI parser and the command registry.

Usage: `./dev run python -m tests.docs.reference`
"""

import inspect
import re
from pathlib import Path

import msgspec

from hostactors.commands.registry import COMMANDS, Role
from tests.support.shell_commands import iter_shell_commands

PATH = Path(__file__).parents[2] / "docs" / "reference.md"

INTRODUCTION = """# Reference

Generated from the code by `./dev run python -m tests.docs.reference`. [Calling](calling.md) explains how
the interfaces are used, and `hostactors COMMAND --help` describes each option.
"""
SECTIONS = {
    "MCP tools": (
        "Each is also `POST /api/NAME`, and a command under `hostactors cli`.",
        lambda command: command.tool,
    ),
    "Other automation commands": (
        "At `POST /api/NAME`, with the automation token.",
        lambda command: not command.tool and command.role is Role.AUTOMATION,
    ),
    "Admin commands": ("These need the admin token.", lambda command: command.role is Role.ADMIN),
    "Console commands": ("These need a console session.", lambda command: command.role is Role.CONSOLE),
}


def format_usage(path, command):
    parts = list(path)
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            text = (parameter.metavar or parameter.name.upper()) + ("" if parameter.nargs == 1 else " …")
        else:
            value = "" if parameter.is_flag else f" {parameter.metavar or parameter.name.upper()}"
            text = parameter.opts[0] + value
        if not parameter.hidden:
            parts.append(text if parameter.required else f"[{text}]")
    return " ".join(parts)


def format_arguments(command):
    fields = msgspec.structs.fields(command.arguments)
    return ", ".join(f"`{field.encode_name}`" + ("" if field.required else "?") for field in fields)


def format_row(*cells):
    return "| " + " | ".join(re.sub(r"\s+", " ", cell).replace("|", "\\|") for cell in cells) + " |"


def render_reference():
    lines = [
        INTRODUCTION,
        "## Shell commands\n",
        format_row("`hostactors …`", "Description"),
        format_row("---", "---"),
    ]
    lines += [
        format_row(f"`{format_usage(*pair)}`", inspect.cleandoc(pair[1].help or ""))
        for pair in iter_shell_commands()
    ]
    for title, (note, is_in_section) in SECTIONS.items():
        lines += [f"\n## {title}\n\n{note} A `?` marks an optional argument.\n"]
        lines += [format_row("Name", "Arguments", "Description"), format_row("---", "---", "---")]
        for name, command in sorted(COMMANDS.items()):
            if is_in_section(command):
                alias = f" (`cli {command.cli}`)" if command.cli else ""
                lines.append(format_row(f"`{name}`{alias}", format_arguments(command), command.description))
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PATH.write_text(render_reference())
