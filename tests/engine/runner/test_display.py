import pytest
from rich.console import Console

from FLAF.engine.runner.display import ProgressRow, _fitting, _table


def at_80_columns(*eras):
    rows = [
        ProgressRow(step, era, 412, 600, 150, 37, 0, 0, 1, 120_000, 5400)
        for step in ("AnaTupleFileListBuilderTask", "AnaTupleFileListTask")
        for era in eras
    ]
    console = Console(width=80, color_system=None)
    with console.capture() as shown:
        console.print(_table(rows))
    return shown.get()


@pytest.mark.parametrize("eras", [("Run3_2022EE",), ("Run3_2022", "Run3_2022EE")])
def test_a_narrow_terminal_cuts_no_name_or_figure_short(eras):
    shown = at_80_columns(*eras)
    assert "\N{HORIZONTAL ELLIPSIS}" not in shown
    assert shown.count("412/600") == 2 * len(eras)


def test_a_low_terminal_shows_the_stages_that_are_under_way():
    over = [ProgressRow(f"over{n}", "A", 5, 5, 0, 0, 0, 0, 0, None, None) for n in range(30)]
    running, waiting = over[0]._replace(running=1), over[1]._replace(waiting=1)
    shown = _fitting([*over, running, waiting], height=24)
    assert shown[-2:] == [running, waiting] and len(shown) == 16
