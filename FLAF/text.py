"""Formats lists, counts, times and tables as plain text, the same on a terminal and in a pipe."""

from collections.abc import Container, Iterable, Sequence


def aligned(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> list[str]:
    """Return a line for each row, with the columns numbered in `right` aligned to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.rjust if n in right else str.ljust for n in range(len(widths))]
    return [
        "  ".join(pad(x, width) for pad, x, width in zip(pads, row, widths, strict=True)).rstrip()
        for row in rows
    ]


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Format rows as aligned text. Numbers are aligned right, and a zero is shown as a dash."""
    body = list(rows)
    numeric = {n for row in body for n, cell in enumerate(row) if isinstance(cell, int)}
    cells = [heads, *([str(cell) if cell != 0 else "-" for cell in row] for row in body)]
    return "\n".join(aligned(cells, numeric))


def some(names: Sequence[object], limit: int = 3) -> str:
    """List the first few names, and say how many more there are."""
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(str, names[:limit])) + more


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, as in "1 job" and "1,200 jobs"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def one_line(message: object) -> str:
    """Return a message or an error as text without line breaks or runs of spaces."""
    return " ".join(str(message).split())


def duration(seconds: float) -> str:
    """Return a time in the largest unit that fits, as in "2.5 h"."""
    for size, name in ((86400, "d"), (3600, "h"), (60, "min")):
        if seconds >= 1.5 * size:
            return f"{seconds / size:,.1f} {name}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.2g} s"
