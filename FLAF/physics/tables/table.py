"""A table of numbers with uncertainties, before it has a format."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Cell:
    """One number with its uncertainties. Data has only a value, and a blinded cell nothing."""

    value: float | None = None
    stat: float | None = None
    syst_up: float | None = None
    syst_down: float | None = None
    events: int | None = None  # unweighted


BLINDED = Cell()

#: The last row of a cutflow, if selections divide a dataset among processes.
SELECTION = "process selection"


@dataclass(frozen=True)
class Table:
    """A table. `rows` maps each row's name to its cells by column. A row may lack some columns."""

    title: str
    corner: str
    columns: tuple[str, ...]
    rows: dict[str, dict[str, Cell]]
    notes: tuple[str, ...] = ()
