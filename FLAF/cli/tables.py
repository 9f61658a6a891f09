"""Plain aligned text, the same on a terminal and in a pipe."""

from collections.abc import Iterable, Sequence


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Formats rows as aligned text. Numbers are aligned right, and a zero is shown as a dash."""
    body = list(rows)
    numeric = [any(isinstance(row[n], int) for row in body) for n in range(len(heads))]
    cells = [list(heads), *([str(cell) if cell != 0 else "-" for cell in row] for row in body)]
    widths = [max(len(row[n]) for row in cells) for n in range(len(heads))]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if right else cell.ljust(width)
            for cell, width, right in zip(row, widths, numeric, strict=True)
        ).rstrip()
        for row in cells
    )


def some(names: Sequence[object], limit: int = 3) -> str:
    """Lists the first few names, and says how many more there are."""
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(str, names[:limit])) + more


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
