"""The commands of the shell, read from its parser."""

from hostactors.cli.app import get_command_tree


def iter_shell_commands(group=None, path=()):
    """Yield `(path, command)` for each visible command. Skip `cli`, which mirrors the command registry."""
    for name, command in sorted((group or get_command_tree(include_json_commands=True)).commands.items()):
        if hasattr(command, "commands"):
            yield from iter_shell_commands(command, (*path, name)) if name != "cli" else ()
        elif not command.hidden:
            yield (*path, name), command
