"""Tables of numbers with uncertainties, written as text, Markdown, LaTeX, CSV and JSON."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, astuple, dataclass, fields, replace
from math import floor, log10
from typing import Any

FORMAT = 1

_WIDTH = 120
# About what a page of LaTeX holds, in characters of the plain table and in rows.
_PAGE_WIDTH, _PAGE_ROWS = 90, 40
_PRINTED_ROWS, _PRINTED_COLUMNS = 6, 12

_LATEX = {sign: f"\\{sign}" for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After the \\ that ends a row, these two would be read as its arguments.
    "[": "{[}",
    "*": "{*}",
    # Two in a row would be set as a dash.
    "-": "{-}",
}


@dataclass(frozen=True)
class Cell:
    """One number with its uncertainties. Data has only a value, and a blinded cell nothing."""

    value: float | None = None
    stat: float | None = None
    syst_up: float | None = None
    syst_down: float | None = None
    events: int | None = None  # unweighted

    @property
    def decimals(self) -> int:
        """How many decimals give the largest uncertainty two digits."""
        scale = max(self.stat or 0, self.syst_up or 0, self.syst_down or 0)
        return max(0, 1 - floor(log10(scale))) if scale else 0


BLINDED = Cell()

#: The last row of a cutflow, if selections divide a dataset among processes.
SELECTION = "process selection"


@dataclass(frozen=True)
class Table:
    """A table. `rows` maps each row's name to its cells by column. A row may lack some columns."""

    title: str
    corner: str  # the heading of the column of row names
    columns: tuple[str, ...]
    rows: dict[str, dict[str, Cell]]
    notes: tuple[str, ...] = ()


def as_text(tables: Sequence[Table]) -> str:
    """Write tables as plain text. One that is too wide for a terminal continues below."""
    blocks = []
    for table in tables:
        grid = _grid(table, _one_line, _plain)
        widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
        lines: list[str] = []
        for columns in _side_by_side(widths, _WIDTH):
            head, *body = (
                "  ".join([row[0].ljust(widths[0]), *(row[n].rjust(widths[n]) for n in columns)])
                for row in grid
            )
            lines += ["", head, "-" * len(head), *body]
        blocks.append([_one_line(table.title), *lines[1:], *map(_one_line, table.notes)])
    return _joined(blocks)


def abridged(table: Table, optional_rows: Sequence[str]) -> Table:
    """Shorten a table for the terminal: keep its first columns, and a few of `optional_rows`."""
    skipped = [row for row in optional_rows if row in table.rows][_PRINTED_ROWS:]
    rows = {name: cells for name, cells in table.rows.items() if name not in skipped}
    return replace(table, columns=table.columns[:_PRINTED_COLUMNS], rows=rows)


def _side_by_side(widths: Sequence[int], room: int) -> list[list[int]]:
    """Divide the columns after the first into groups, each of which fits `room` with the first."""
    groups: list[list[int]] = [[]]
    for column in range(1, len(widths)):
        if groups[-1] and widths[0] + sum(2 + widths[n] for n in (*groups[-1], column)) > room:
            groups.append([])
        groups[-1].append(column)
    return groups


def as_markdown(tables: Sequence[Table]) -> str:

    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&$~#!@:]|^[-+=]", r"\\\g<0>", _one_line(text))

    blocks = []
    for table in tables:
        lines = [f"| {' | '.join(row)} |" for row in _grid(table, escaped, _plain)]
        lines.insert(1, "|:--" + "|--:" * len(table.columns) + "|")
        blocks += [[f"## {escaped(table.title)}"], lines, *([escaped(n)] for n in table.notes)]
    return _joined(blocks)


def as_latex(tables: Sequence[Table]) -> str:
    """Write tables as LaTeX floats to `\\input`. They need no package.

    A table that is larger than a page is divided into several.
    """

    def escaped(text: str) -> str:
        return _one_line(text).translate(str.maketrans(_LATEX))

    blocks = []
    for table in (page for whole in tables for page in _pages(whole)):
        head, *body = (" & ".join(row) + r" \\" for row in _grid(table, escaped, _typeset))
        caption = " ".join(escaped(text.rstrip(".")) + "." for text in (table.title, *table.notes))
        opening = [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}"]
        opening.append(rf"\begin{{tabular}}{{l{'r' * len(table.columns)}}}")
        closing = [r"\hline", r"\end{tabular}", r"\end{table}"]
        blocks.append([*opening, r"\hline", head, r"\hline", *body, *closing])
    return _joined(blocks)


def _pages(table: Table) -> Iterator[Table]:
    widths = [max(map(len, one)) for one in zip(*_grid(table, _one_line, _plain), strict=True)]
    rows, title = list(table.rows.items()), table.title
    for group in _side_by_side(widths, _PAGE_WIDTH):
        columns = tuple(table.columns[number - 1] for number in group)
        for first in range(0, len(rows) or 1, _PAGE_ROWS):
            own = dict(rows[first : first + _PAGE_ROWS])
            yield replace(table, title=title, columns=columns, rows=own)
            title = f"{table.title} (continued)"


def as_csv(tables: Sequence[Table]) -> str:
    """Write tables as CSV, a line per cell, at full precision. A blinded value is empty."""

    def inert(text: str) -> str:
        # A spreadsheet would run a name that starts like a formula.
        return "'" + text if re.match(r"\s*[=+\-@]", text) else text

    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(["table", "row", "column", *(field.name for field in fields(Cell)), "notes"])
    for table in tables:
        notes = inert(_one_line(" ".join(table.notes)))
        for row, cells in table.rows.items():
            for column, cell in cells.items():
                names = (inert(_one_line(name)) for name in (table.title, row, column))
                writer.writerow([*names, *astuple(cell), notes])
    return out.getvalue()


def as_json(tables: Sequence[Table]) -> str:
    """Write tables as JSON, at full precision. A blinded value is null."""
    content = {"format": FORMAT, "tables": [asdict(table) for table in tables]}
    return json.dumps(content, indent=1, allow_nan=False) + "\n"


def from_json(document: dict[str, Any]) -> list[Table]:
    """Return the tables in the parsed result of `as_json`."""
    return [
        Table(
            table["title"],
            table["corner"],
            tuple(table["columns"]),
            {
                row: {column: Cell(**cell) for column, cell in cells.items()}
                for row, cells in table["rows"].items()
            },
            tuple(table["notes"]),
        )
        for table in document["tables"]
    ]


BY_SUFFIX = {"txt": as_text, "md": as_markdown, "tex": as_latex, "csv": as_csv, "json": as_json}


def _grid(
    table: Table, name: Callable[[str], str], number: Callable[[Cell], str]
) -> list[list[str]]:
    return [[name(text) for text in (table.corner, *table.columns)]] + [
        [name(row), *(number(cells[c]) if c in cells else "" for c in table.columns)]
        for row, cells in table.rows.items()
    ]


def _plain(cell: Cell) -> str:
    return _written(cell, " ± {}", " +{}/-{}")


def _typeset(cell: Cell) -> str:
    text = _written(cell, r" \pm {}", r"\,{{}}^{{+{}}}_{{-{}}}")
    return text if cell.value is None else f"${text}$"


def _written(cell: Cell, symmetric: str, asymmetric: str) -> str:
    if cell.value is None:
        return "blinded"
    decimals = cell.decimals
    value, stat, up, down = (f"{number or 0:z.{decimals}f}" for number in astuple(cell)[:4])
    return (
        value
        + ("" if cell.stat is None else symmetric.format(stat))
        + ("" if cell.syst_up is None else asymmetric.format(up, down))
    )


def _one_line(text: str) -> str:
    """Replace line breaks and terminal control codes with spaces."""
    return "".join(sign if sign.isprintable() else " " for sign in text)


def _joined(blocks: Sequence[Sequence[str]]) -> str:
    return "\n\n".join("\n".join(block) for block in blocks) + "\n"
