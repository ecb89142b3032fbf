import random

import pytest

from hostactors.cli.tables import render_table


def test_narrow_table_preserves_ids_and_columns():
    header = ("page", "plugin", "state", "login", "title", "url")
    row = (
        "0123456789abcdef" * 2,
        "bench.site0",
        "ready",
        "unknown",
        "Two words",
        "http://127.0.0.1:43609/?tab=0",
    )
    for columns in (80, 90, 200):
        table = render_table(header, [row], width=columns, color=False)
        assert row[0] in table
        assert sorted("".join(table.split())) == sorted("".join([*header, *row]).replace(" ", ""))
        assert max(map(len, table.splitlines())) <= columns


def test_cell_wraps_at_spaces_and_counts_wide_characters():
    rows = [("猫头鹰是夜行的鸟类", 1), ("An owl hunts at night\nalone", None)]
    assert render_table(("text", "n"), rows, width=15, color=False).splitlines() == [
        "text          n",
        "猫头鹰是夜行  1",
        "的鸟类",
        "An owl hunts",
        "at night",
        "alone",
    ]


def test_table_wider_than_the_terminal_preserves_all_text():
    header = [f"c{index}" for index in range(40)]
    assert render_table(header, [["word"] * 40], width=80, color=False).split() == [*header, *["word"] * 40]


def test_site_text_is_neither_markup_nor_a_control_sequence():
    value = "[bold red]a[/] :smile: [link=https://x.test]1.5[/link]"
    table = render_table(["[b]h"], [[f"\x1b[2J{value}\x07"]], width=80, color=True)
    header, row = table.splitlines()
    assert header.startswith("\x1b[1m[b]h")
    assert row == value


@pytest.mark.parametrize("width", [20, 40, 80])
def test_cells_are_not_cropped_at_any_width(width):
    rng = random.Random(width)
    for _ in range(40):
        header = [f"h{index}" for index in range(rng.randint(1, 14))]
        row = ["".join(rng.choices(rng.choice(["ab", "ab ", "猫a"]), k=rng.randint(0, 60))) for _ in header]
        table = render_table(header, [row], width=width, color=False)
        assert sorted("".join(table.split())) == sorted("".join([*header, *row]).replace(" ", ""))
