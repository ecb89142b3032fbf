"""Tests that the `table` operation follows the HTML table model."""

import itertools
import random

import pytest

CASES = {
    "displayed-values": (
        "<table><tr><th>Value<tr><td>10<sup>6</sup><tr><td>250<sup><a href=#note>1</a></sup>"
        "<tr><td><del>20</del><ins>15</ins><tr><td><img src=yes.png alt=Yes width=16 height=16>"
        "<tr><td><input value=7><button>Edit</button></table>",
        [["Value"], ["10^6"], ["250 [1]"], ["~~20~~ 15"], ["Yes"], ["7 Edit"]],
    ),
    "icons": (
        "<style>.fa::before{content:'\\f00c'}</style><table><tr><th>Value"
        "<tr><td><i class=fa title=Yes></i><tr><td><a aria-label=Edit><svg></svg></a>"
        "<tr><td><i class=fa></i><span style=position:absolute;width:1px;height:1px>No</span>"
        "<tr><td><svg class=icon-check></svg><tr><td><i class=fa title=Sort></i>5</table>",
        [["Value"], ["Yes"], ["Edit"], ["No"], ["[Not read: icon (icon-check)]"], ["5"]],
    ),
    "styled-values": (
        "<table><tr><th><a href=#>#</a><tr style=text-decoration:line-through><td>20"
        "<tr><td><span style=font-size:0>0005</span>5"
        "<tr><td>10<span style=position:relative;top:-.5em;font-size:75%>6</span>"
        "<tr><td>10<span style=vertical-align:top;font-size:75%>3</span>"
        "<tr><td>10<span style=position:relative;top:-1px;font-size:75%>%</span>"
        "<tr><td><span style=display:inline-block;width:50px>20</span>15"
        "<tr><td><span style=display:inline-block>4</span>2"
        "<tr><td>250<a href=/notes><sup>1</sup></a></table>",
        [["#"], ["~~20~~"], ["5"], ["10^6"], ["10^3"], ["10%"], ["20 15"], ["42"], ["250 [1]"]],
    ),
    "line-numbers-beside-data": (
        "<table><tr><td class=line-number>1<td>owner<td><code style=white-space:pre>x</code>"
        "<tr><td class=line-number>2<td>admin<td><code style=white-space:pre>y</code></table>",
        [["column_1", "column_2", "column_3"], ["1", "owner", "x"], ["2", "admin", "y"]],
    ),
    "hidden-row-in-span": (
        "<table><tr><th>Group<th>Value<tr><td rowspan=3>A<td>1<tr hidden><td>2<tr><td>3<tr>"
        "<td>B<td>4</table>",
        [["Group", "Value"], ["A", "1"], ["A", "3"], ["B", "4"]],
    ),
    "span-ends-with-group": (
        "<table><thead><tr><th rowspan=2>Item<th>Count<tbody><tr><th>Bolts<th>7</table>",
        [["Item", "Count"], ["Bolts", "7"]],
    ),
    "column-span": (
        "<table><tr><th colspan=2>Name<th><tr><td>a<td colspan=2>Free<tr><td>b<td>5<td>50</table>",
        [["Name", "Name_2", "column_3"], ["a", "Free", "Free"], ["b", "5", "50"]],
    ),
    "row-headers": (
        "<table><tr><th>Note<td><tr><th>Size<td>5</table>",
        [["column_1", "column_2"], ["Note", ""], ["Size", "5"]],
    ),
    "section-row": (
        "<table><tr><th>a<th>b<tr><th colspan=100>Section<tr><td>1<td>2</table>",
        [["a", "b"], ["Section", "Section"], ["1", "2"]],
    ),
    "nested-table": (
        "<table><tr><th>Order<tr><td><table><tr><td>1<td>2<tr><td>3<td>4</table></table>",
        [["Order"], ["1 | 2\n3 | 4"]],
    ),
    "aria-grid": (
        "<div role=grid><div role=row><b role=columnheader>a</b><b role=columnheader>b</b></div>"
        "<div><div role=row><i role=gridcell aria-colspan=2>1</i></div>"
        "<div role=row><i role=gridcell aria-colindex=2>2</i></div></div></div>",
        [["a", "b"], ["1", "1"], ["", "2"]],
    ),
    "responsive": (
        "<style>table,tr,td,th{display:block}</style><table><tr><th>a<th>b<tr><td>1<td>2</table>",
        [["a", "b"], ["1", "2"]],
    ),
}

#: Returns, for each table, the text of the cells that cover each slot of the rendered grid.
MEASURE_SLOTS = """[...document.querySelectorAll("table")].map((table) => {
  const cells = [...table.querySelectorAll("td:not([hidden])")]
    .map((cell) => [cell.textContent, cell.getBoundingClientRect()]);
  const direction = table.dir === "rtl" ? -1 : 1;
  const startEdges = new Set(cells.map(([, { left, right }]) => (direction > 0 ? left + 1 : right - 1)));
  const xs = [...startEdges].sort((a, b) => direction * (a - b));
  const ys = [...table.rows].map((row) => row.getBoundingClientRect().top + 1).sort((a, b) => a - b);
  const contains = (box, x, y) => box.left < x && x < box.right && box.top < y && y < box.bottom;
  return ys.map((y) => xs.map((x) => cells.filter(([, box]) => contains(box, x, y)).map(([text]) => text)));
})"""


@pytest.mark.parametrize(("source", "expected"), CASES.values(), ids=CASES)
def test_a_table_is_read_as_a_grid(reader, source, expected):
    reader.load_html(source)
    assert reader.read_grid() == expected


def generate_table(generator):
    """Return a table whose only header group has one row, so that the header is the grid's first line."""
    labels = itertools.count()

    def generate_row():
        return "<tr>" + "".join(
            f"<td rowspan={generator.choice([1, 1, 1, 2, 3, 0, 9])} "
            f"colspan={generator.choice([1, 1, 1, 2, 3, 0])}"
            f"{' hidden' if index and generator.random() < 0.1 else ''}>c{next(labels)}"
            for index in range(generator.randint(1, 4))
        )

    groups = [
        f"<{tag}>" + "".join(generate_row() for _ in range(generator.randint(1, 4)))
        for tag in generator.choices(["tbody", "tbody", "tfoot"], k=generator.randint(1, 4))
    ]
    groups.insert(generator.randint(0, len(groups)), f"<thead>{generate_row()}")
    return f"<table dir={generator.choice(['ltr', 'rtl'])}><col span=60>{''.join(groups)}</table>"


def test_generated_spans_and_row_groups_match_the_layout_of_chromium(harness, reader):
    generator = random.Random(1)
    tables = [generate_table(generator) for _ in range(60)]
    # Fixed sizes, because automatic layout can give a column that is only spanned no width to measure.
    style = "<style>table{table-layout:fixed;width:3000px} col{width:40px} tr{height:30px}</style>"
    reader.load_html(style + "".join(tables))
    for index, (header, *expected_rows) in enumerate(harness.tab.evaluate_js(MEASURE_SLOTS)):
        columns, *rows = reader.read_grid(index=index, scope="page")
        assert len(set(columns)) == len(columns)
        assert [name.partition("_")[0] for name in columns] == [(slot or ["column"])[0] for slot in header]
        # Overlapping cells are a table model error, and the later one is painted on top.
        assert rows == [[(slot or [""])[-1] for slot in row] for row in expected_rows], tables[index]


def test_a_virtualized_grid_reports_its_missing_rows(harness, reader):
    reader.load_html("<table role=grid aria-rowcount=500><tr><th>a<tr><td>1</table>")
    result = harness.call_operation("builtin.page", "table")["result"]
    assert result["pagination"]["truncated"]
    assert result["data"]["unread"] == ["498 table rows that the page has not rendered"]


def test_a_call_waits_for_the_rows_of_a_busy_table(reader):
    # The getter runs during the first capture, so the row always arrives after the call has started.
    reader.load_html(
        "<table aria-busy=true><tr><th>a<input></table><script>const table = document.querySelector('table');"
        "Object.defineProperty(document.querySelector('input'), 'value', {get() { setTimeout(() => {"
        "table.innerHTML = '<tr><th>a<tr><td>1'; table.ariaBusy = false }); return '' } })</script>"
    )
    assert reader.read_grid() == [["a"], ["1"]]


def test_a_large_table_is_read_whole(reader):
    expected = [[str(index), f"row {index}"] for index in range(5000)]
    reader.load_html(
        "<table><tr><th>a<th>b"
        + "".join(f"<tr><td>{first_cell}<td>{second_cell}" for first_cell, second_cell in expected)
    )
    assert reader.read_grid() == [["a", "b"], *expected]
