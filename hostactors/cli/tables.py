"""Renders a table for a terminal. Cells are plain text, and wrap instead of being cropped."""

import io
from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hostactors.cli.text import format_cell

_COLUMN_WIDTH_MIN = 7
_COLUMN_GAP = 2


def render_table(header: Sequence[str], rows: Iterable[Sequence[object]], *, width: int, color: bool) -> str:
    """Return the table's lines. They exceed `width` only if there are too many columns to fit."""
    names, *body = ([format_cell(value).replace("\t", " ") for value in row] for row in (header, *rows))
    columns = list(zip(names, *body, strict=True))
    full_widths = [max(map(cell_len, "\n".join(column).split("\n"))) for column in columns]
    # Rich shrinks columns to nothing if it must, so the console is at least this wide.
    required_width = (
        sum(min(full_width, _COLUMN_WIDTH_MIN) + _COLUMN_GAP for full_width in full_widths) - _COLUMN_GAP
    )

    table = Table(box=None, padding=(0, _COLUMN_GAP, 0, 0), pad_edge=False)
    for (name, *values), full_width in zip(columns, full_widths, strict=True):
        # An ID or a URL stays on one line while there is space, so that it can be copied.
        extra_width = max(full_width - _COLUMN_WIDTH_MIN, 0)
        no_wrap = " " not in "".join(values) and required_width + extra_width <= width
        required_width += extra_width if no_wrap else 0
        table.add_column(Text(name), overflow="fold", no_wrap=no_wrap)
    for row in body:
        table.add_row(*map(Text, row))

    output = io.StringIO()

    Console(
        file=output, color_system="standard" if color else None, width=max(width, required_width), height=1
    ).print(table)
    return "".join(line.rstrip(" ") + "\n" for line in output.getvalue().split("\n")[:-1])
