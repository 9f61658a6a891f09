import pytest
from rich.console import Console

from FLAF.engine.core.graph import UnitId
from FLAF.engine.runner.display import Display, ProgressRow, RepeatedNotes, _fitting, _table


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


def test_a_message_of_many_units_is_shown_for_three_and_then_once_for_the_rest():
    repeats = RepeatedNotes()
    units = [UnitId("Card", "A", f"X{n}") for n in range(9)]
    held = [repeats.is_held(f"{u.dataset} has a noisy shape, unlike X100.", u) for u in units]
    assert held == [False] * 3 + [True] * 6
    assert repeats.release() == [
        "Card A, also for X3, X4, X5 and 3 more: <name> has a noisy shape, unlike X100."
    ]


@pytest.mark.parametrize(
    "message", ["Card A X{n}: the limit is 0.{n}", "Card A: tried again", "Job 1 of {n}: held"]
)
def test_messages_that_differ_or_are_of_no_unit_are_all_shown(message):
    repeats = RepeatedNotes()
    assert not any(repeats.is_held(message.format(n=n)) for n in range(9))
    assert repeats.release() == []


def test_notes_that_differ_or_are_of_a_whole_stage_are_all_shown_with_their_unit(capsys):
    with Display() as display:
        for n in range(5):
            display.say(f"the limit is 0.{n}", UnitId("Card", "A", f"X{n}"))
            display.say("no data", UnitId("Card", "A"))
    shown = capsys.readouterr().out.splitlines()
    assert shown[::2] == [f"Card A X{n}: the limit is 0.{n}" for n in range(5)]
    assert shown[1::2] == ["Card A: no data"] * 5
