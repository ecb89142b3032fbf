"""Tests the CLI output formats and their notices of omitted data."""

from types import SimpleNamespace

import pytest

from hostactors.cli import text
from hostactors.cli.results import Printer
from hostactors_store.records import Pagination

FORMATS = ["csv", "jsonl", "table"]


class RecordingTerminal:
    def __init__(self, is_terminal):
        self.is_terminal, self.stdout, self.stderr = is_terminal, "", ""

    async def write_raw(self, output):
        self.stdout += output

    async def print_stderr(self, line):
        self.stderr += f"{line}\n"

    async def print_table(self, header, rows):
        self.stdout += text.format_tsv([header, *rows])


async def print_pages(output_format, *pages, truncated=False, is_terminal=False):
    terminal = RecordingTerminal(is_terminal)
    printer = Printer(terminal, output_format, as_json=False)
    result = SimpleNamespace(pagination=Pagination("", False, 1, truncated))
    ids = {"execution_id": "e1", "plugin_id": "test.shop", "operation_id": "list"}
    for data in pages:
        await printer.add_execution(SimpleNamespace(read_only=True, data=data, result=result, **ids))
    await printer.flush()
    return terminal.stdout, terminal.stderr


@pytest.mark.parametrize("output_format", FORMATS)
async def test_truncation_is_reported_once(output_format):
    _, stderr = await print_pages(output_format, [1], [2], truncated=True)
    assert stderr.count("The result is incomplete") == 1


@pytest.mark.parametrize("output_format", FORMATS)
async def test_fields_outside_items_are_reported_once(output_format):
    page = {"items": [{"id": 1}], "total": 0, "body": "x" * 1000, "caption": ""}
    _, stderr = await print_pages(output_format, page, page)
    assert (
        stderr == "Not in this output: total=0, body. `hostactors show e1 --json` prints the whole result.\n"
    )


async def test_truncated_result_reports_the_omitted_data():
    _, stderr = await print_pages("csv", {"items": [1], "omitted": "Replies."}, truncated=True)
    assert (
        stderr == 'The result is incomplete: test.shop list truncated the site\'s data. Omitted: "Replies."\n'
    )


async def test_hidden_columns_are_reported():
    stdout, stderr = await print_pages("table", [{"id": 1, "pluginId": "test.shop"}], is_terminal=True)
    assert stdout == "id\n1\n"
    assert "the column pluginId" in stderr


@pytest.mark.parametrize(("output_format", "value"), [("csv", "a\x07"), ("table", "a\nb")])
async def test_removed_control_characters_are_reported(output_format, value):
    _, stderr = await print_pages(output_format, [value])
    assert "control characters" in stderr


@pytest.mark.parametrize(
    ("columns", "rows", "expected"),
    [
        (["", ""], [["a", "1"], ["b", "2"]], "column_1,column_2\na,1\nb,2\n"),
        (["x", "x", "x_2"], [["a", "b", "c"]], "x,x_2_,x_2\na,b,c\n"),
        (["x"], [["a", "b"], ["c"]], "x,column_2\na,b\nc,\n"),
        (["x", "y"], [], "x,y\n"),
    ],
)
async def test_csv_of_a_table_has_a_header_and_one_record_for_each_row(columns, rows, expected):
    assert await print_pages("csv", {"columns": columns, "rows": rows}) == (expected, "")


@pytest.mark.parametrize("value", ["-5.2", "+3", "-1e-5", "-12%", "-$4.50", "-", -7, -1e-30])
def test_csv_leaves_a_signed_number_unchanged(value):
    assert text.format_csv([[value]]) == f"{value}\n"


@pytest.mark.parametrize("value", ["-2+3", "-A1", "+1|cmd", "-1+cmd|' /C calc'!A0", "=1", " @SUM(1)", "\t-1"])
def test_csv_escapes_a_formula(value):
    assert text.format_csv([[value]]) == f"'{value}\n"
