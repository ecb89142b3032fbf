"""Prints execution results as a table, JSON lines, CSV or Markdown."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, Literal

import msgspec

from hostactors.cli import text
from hostactors.cli.remote_terminal import RemoteTerminal
from hostactors.cli.rows import Rows, extract_rows
from hostactors.util.errors import RefusedError
from hostactors_store.records import Execution

Format = Literal["table", "jsonl", "csv", "markdown"]

#: Fields that every content item has. Tables on a terminal omit them.
_METADATA_COLUMNS = {"pluginId", "capabilities"}
_EMPTY_VALUES: tuple[object, ...] = (None, "", [], {})
_LONG_TEXT_CHARS = 300


class Printer:
    """A printer for the pages of one call. Tables and CSV are buffered until `flush`; other formats stream.

    Data that the output omits is reported on standard error, once per command.
    """

    def __init__(self, terminal: RemoteTerminal, output_format: Format | None, *, as_json: bool) -> None:
        self._terminal = terminal
        self._output_format = output_format or ("table" if terminal.is_terminal else "jsonl")
        self._as_json = as_json
        self._pending: list[Execution] = []
        self._reported_omissions: set[str] = set()
        self._reported_truncation = False

    async def add_execution(self, execution: Execution) -> None:
        if self._as_json:
            await self._terminal.print_json(execution)
        elif execution.result is not None:
            self._pending.append(execution)
            if self._output_format in ("jsonl", "markdown"):
                await self.flush()

    async def flush(self) -> None:
        executions, self._pending = self._pending, []
        if not executions:
            return
        values = [execution.data for execution in executions]
        row_sets = [extract_rows(value) for value in values]
        pages = [rows or Rows([value], (), {}) for rows, value in zip(row_sets, values, strict=True)]
        if self._output_format == "jsonl":
            await self._terminal.write_raw(
                "".join(text.format_json(row) + "\n" for page in pages for row in page.items)
            )
        elif self._output_format == "markdown":
            await self._terminal.write_raw("".join(map(_format_markdown, executions)))
            pages = [Rows([], (), _get_unread_field(value)) for value in values]
        elif self._output_format == "table" and not any(row_sets):
            await self._terminal.print_stdout("\n\n".join(map(_format_fields, values)))
        else:
            await self._print_grid(pages, executions[0])
        for execution, page in zip(executions, pages, strict=True):
            fields = {name: value for name, value in page.other_fields.items() if value not in _EMPTY_VALUES}
            if (result := execution.result) and result.pagination and result.pagination.truncated:
                await self._report_truncation(execution, fields.pop("omitted", None))
            omissions = {name: _describe_field(name, value) for name, value in fields.items()}
            await self._report_omissions(execution, omissions)

    async def _print_grid(self, pages: Sequence[Rows], execution: Execution) -> None:
        rows = [row if isinstance(row, dict) else {"value": row} for page in pages for row in page.items]
        header = list(dict.fromkeys(chain(*(page.columns for page in pages), *rows)))
        if self._output_format == "table" and not rows:
            await self._terminal.print_stderr("No items.")
            return
        omissions = {}
        if self._output_format == "table" and self._terminal.is_terminal and set(header) - _METADATA_COLUMNS:
            omissions = {
                f"{name} column": f"the column {name}" for name in header if name in _METADATA_COLUMNS
            }
            header = [name for name in header if name not in _METADATA_COLUMNS]
        cells = [[row.get(name) for name in header] for row in rows]
        if self._output_format == "table":
            await self._terminal.print_table(header, cells)
        elif header := header or await self._list_declared_columns(execution):
            await self._terminal.write_raw(text.format_csv([header, *cells]))
        if not self._terminal.is_terminal or self._output_format == "csv":
            format_value = text.format_cell if self._output_format == "csv" else text.format_single_line_cell
            if any(
                isinstance(value, str) and format_value(value) != value for value in chain(header, *cells)
            ):
                omissions["control characters"] = "control characters in the text"
        await self._report_omissions(execution, omissions)

    async def _list_declared_columns(self, execution: Execution) -> list[str]:
        """Return the item fields that the operation's output schema declares, for a result with no rows."""
        with suppress(RefusedError):
            info = await self._terminal.run_command(
                "get_plugin_operation", pluginId=execution.plugin_id, operationId=execution.operation_id
            )
            match msgspec.json.decode(info.definition).get("outputSchema"):
                case {"items": {"properties": columns}} | {
                    "properties": {"items": {"items": {"properties": columns}}}
                }:
                    return list(columns)
        return []

    async def _report_truncation(self, execution: Execution, omissions: object) -> None:
        """Warn that the operation truncated its data. `omissions` describes the missing part."""
        if self._reported_truncation:
            return
        self._reported_truncation = True
        operation = f"{execution.plugin_id} {execution.operation_id}"
        if omissions:
            hint = f"Omitted: {text.format_json(omissions)}"
        elif execution.read_only:
            hint = f"`hostactors ops {operation}` shows the input that can narrow the request."
        else:
            hint = "Read the remainder on the site; do not repeat the call."
        await self._terminal.print_stderr(
            f"The result is incomplete: {operation} truncated the site's data. {hint}"
        )

    async def _report_omissions(self, execution: Execution, descriptions: Mapping[str, str]) -> None:
        """Print the `descriptions` whose keys have not been reported yet."""
        if unreported_descriptions := [
            value for key, value in descriptions.items() if key not in self._reported_omissions
        ]:
            self._reported_omissions.update(descriptions)
            await self._terminal.print_stderr(
                f"Not in this output: {', '.join(unreported_descriptions)}. "
                f"`hostactors show {execution.execution_id} --json` prints the whole result."
            )


def _format_markdown(execution: Execution) -> str:
    """Return a result's `text`, which the next page continues. Any other data becomes a JSON code block."""
    match execution.data:
        case {"text": str(chunk)}:
            return text.strip_control_sequences(chunk) + (
                "" if execution.cursor or chunk.endswith("\n") else "\n"
            )
        case data:
            return f"```json\n{text.format_json(data, indent=True)}\n```\n"


def _get_unread_field(data: object) -> dict[str, object]:
    return {"unread": data["unread"]} if isinstance(data, dict) and "unread" in data else {}


def _describe_field(name: str, value: object) -> str:
    encoded_json = text.format_json(value)
    return f"{name}={encoded_json}" if len(encoded_json) <= _LONG_TEXT_CHARS else name


def _format_fields(value: Any) -> str:
    """Format an object as `name: value` lines, followed by each long text as a paragraph."""
    if not isinstance(value, dict):
        return text.format_cell(value)
    cells = {name: text.format_cell(field) for name, field in value.items()}
    long_names = [name for name, cell in cells.items() if "\n" in cell or len(cell) > _LONG_TEXT_CHARS]
    lines = "\n".join(f"{name}: {cell}" for name, cell in cells.items() if name not in long_names)
    return "\n\n".join(filter(None, [lines, *(f"{name}:\n{cells[name]}" for name in long_names)]))
