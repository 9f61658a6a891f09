import pytest

from FLAF.lawbridge.reporting import AlreadyReported, ending_command, failing_task


@pytest.mark.parametrize(
    ("guard", "end"), [(ending_command, SystemExit), (failing_task, AlreadyReported)]
)
def test_ctrl_c_while_a_run_is_planned_or_tried_gives_one_line(guard, end, capsys):
    with pytest.raises((end, KeyboardInterrupt)) as raised, guard():
        raise KeyboardInterrupt
    assert raised.type is end
    assert capsys.readouterr().err == "Interrupted.\n"
