"""Runs a registered command for a caller, and encodes the reply envelope that all interfaces share."""

import logging
from collections.abc import Mapping
from functools import cache
from typing import Any

import msgspec

import hostactors.commands.handlers  # noqa: F401
from hostactors.commands.identifiers import expand_ids
from hostactors.commands.registry import COMMANDS, Arguments, Caller, Command, Role
from hostactors.commands.services import Services
from hostactors.contract.numbers import parse_exact_float
from hostactors.util.errors import RefusedError
from hostactors.util.next_steps import Interface
from hostactors_store import StorageUnavailableError

log = logging.getLogger(__name__)
_encode = msgspec.json.Encoder().encode

_DECODE_ERROR_CHARS_MAX = 300
#: Replacements for those of msgspec's messages that would mislead a caller.
_DECODE_ERROR_REPLACEMENTS = {
    r"Expected `str` matching regex '\\S'": "Expected text that is not blank",
    "Input data was truncated": "The JSON ends early, or holds half of a character",
}
_ROLE_REQUIREMENTS = {
    Role.ADMIN: "needs the admin token, which `hostactors plugin` and `hostactors bot` use",
    Role.CONSOLE: "is available only in the console. Open it with `hostactors console`",
}


async def dispatch_command(
    services: Services, caller: Caller, name: str, arguments: bytes | Mapping[str, Any]
) -> Any:
    """Run the command `name` and return its result.

    Args:
        services: The services that the handler may request.
        caller: Must have at least the command's role.
        name: A key of `COMMANDS`.
        arguments: A JSON object, encoded or decoded.

    Raises:
        RefusedError: For every failure, including an unexpected exception in the handler.
    """
    command = COMMANDS.get(name)
    if command is None:
        raise RefusedError(
            "not_found", f"There is no command {name[:80]!r}. docs/reference.md lists the commands."
        )
    if caller.role < command.role:
        raise RefusedError("forbidden", f"{name} {_ROLE_REQUIREMENTS[command.role]}.")
    try:
        expanded_arguments = await expand_ids(services, caller, name, _decode_arguments(command, arguments))
        request = {"caller": caller, "arguments": expanded_arguments, "services": services}
        return await command.handler(
            **{key: request[key] if key in request else getattr(services, key) for key in command.parameters}
        )
    except RefusedError:
        raise
    except StorageUnavailableError as error:
        message = f"The database write failed ({error}), and nothing was changed. Free space in "
        raise RefusedError(
            "storage_unavailable", f"{message}{services.data_directory.location} or make it writable."
        ) from None
    except Exception:
        log.exception("%s failed", name)
        message = f"{name} failed with an internal error. {services.data_directory.log_file} has details."
        if command.effect == "reads":
            raise RefusedError("operation_failed", message) from None
        raise RefusedError("outcome_unknown", f"{message} It may have had an effect.") from None


def encode_success(data: object, message: str = "ok") -> bytes:
    return _encode({"code": 1, "message": message, "data": data})


def encode_failure(error: RefusedError, interface: Interface = "shell") -> bytes:
    return _encode({"code": 0, "message": error.format_message(interface), "errorCode": error.code})


@cache
def _make_decoder(arguments_type: type[Arguments]) -> msgspec.json.Decoder[Arguments]:
    return msgspec.json.Decoder(arguments_type, float_hook=parse_exact_float)


def _decode_arguments(command: Command, arguments: bytes | Mapping[str, Any]) -> Arguments:
    try:
        if isinstance(arguments, bytes):
            return _make_decoder(command.arguments).decode(arguments or b"{}")
        return msgspec.convert(arguments, command.arguments)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        cause = _describe_decode_error(error)
        names = ", ".join(command.arguments.__struct_encode_fields__) or "no arguments"
        raise RefusedError("invalid_arguments", f"{cause}. {command.name} takes {names}.") from None


def _describe_decode_error(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "The JSON is nested too deeply for the decoder's recursion limit"
    message = str(error)
    for original, replacement in _DECODE_ERROR_REPLACEMENTS.items():
        message = message.replace(original, replacement)
    return message[:_DECODE_ERROR_CHARS_MAX]
