"""The entry point of the scheduling state machine, which passes each event to its handler."""

from FLAF.engine.core.machine import confirmation, polling, submission
from FLAF.engine.core.machine import messages as m
from FLAF.engine.core.machine.state import State


def handle(state: State, event: m.Event) -> list[m.Action]:
    """Updates `state` with an event, and returns the actions for `runner/shell.py` to perform.

    The shell performs them in order, feeds each one's answer back at once, and sends the next Tick
    when none is left. A Tick starts a round: poll, check storage, then submit.
    """
    match event:
        case m.Tick():
            actions = polling.poll_due(state, event.now)
        case m.Polled():
            actions = polling.polled(state, event)
        case m.PollFailed():
            actions = polling.poll_failed(state, event)
        case m.Checked():
            actions = confirmation.checked(state, event)
        case m.Submitted():
            return [*submission.submitted(state, event), *state.saves()]
        case m.SubmitFailed():
            return [*submission.submit_failed(state, event), *state.saves()]
    if any(isinstance(action, m.Query | m.Check) for action in actions):
        return actions  # the round goes on with their answers
    submits = submission.submit_ready(state, event.now)
    return [*actions, *state.saves(), *submits]
