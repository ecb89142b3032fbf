"""The command registry, which the HTTP API, MCP, the shell and the console all expose.

A command is an async function. Its name and docstring are its public name and description. Its parameters
declare what it receives: `arguments`, whose type is the command's schema; the `caller`; and any fields of
`Services`, by name. `hostactors.commands.handlers` has one module of commands for each subject.
"""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any, Literal

from msgspec import Struct

from hostactors.auth.roles import Caller, Role
from hostactors.contract.arguments import Arguments, Name

__all__ = ["COMMANDS", "Arguments", "Caller", "Command", "Listing", "Name", "Role", "command"]


class Listing[T](list[T]):
    """A result encoded as a JSON array. MCP also returns `note`: what was omitted, and how to get it."""

    note = ""


#: A command's side effect, which MCP clients receive as tool annotations.
Effect = Literal["reads", "writes", "destroys"]
type Handler = Callable[..., Awaitable[Any]]


class Command(Struct, frozen=True):
    name: str
    description: str
    arguments: type[Arguments]
    role: Role
    effect: Effect
    #: Whether MCP lists it as a tool.
    tool: bool
    #: Its subcommand under `hostactors cli`, or empty.
    cli: str
    handler: Handler
    #: The types of the handler's parameters, by name.
    parameters: dict[str, Any]


COMMANDS: dict[str, Command] = {}


def command[H: Handler](role: Role, effect: Effect, *, tool: bool = False, cli: str = "") -> Callable[[H], H]:
    """Register a handler, which returns a value that msgspec can encode or raises `RefusedError`."""

    def register_handler(handler: H) -> H:
        name, description = handler.__name__, " ".join((handler.__doc__ or "").split())
        parameters = {
            key: value for key, value in inspect.get_annotations(handler).items() if key != "return"
        }
        arguments = parameters.get("arguments", Arguments)
        assert name not in COMMANDS, name
        COMMANDS[name] = Command(name, description, arguments, role, effect, tool, cli, handler, parameters)
        return handler

    return register_handler
