"""The machine's one entry point."""

from FLAF.engine.core.machine import confirmation, polling, submission
from FLAF.engine.core.machine.messages import (
    Action,
    Check,
    Checked,
    Event,
    Polled,
    PollFailed,
    Query,
    SubmitFailed,
    Submitted,
    Tick,
)
from FLAF.engine.core.machine.state import State


def handle(state: State, event: Event) -> list[Action]:
    """Updates the state, and returns what to do about it.

    The shell performs the actions in order, handles each one's answer at once, and sends the next
    Tick when none is left. A Tick starts a round: poll, check storage, then submit.
    """
    match event:
        case Tick():
            actions = polling.poll_due(state, event.now)
        case Polled():
            actions = polling.polled(state, event)
        case PollFailed():
            actions = polling.poll_failed(state, event)
        case Checked():
            actions = confirmation.checked(state, event)
        case Submitted():
            return [*submission.submitted(state, event), *state.saves()]
        case SubmitFailed():
            return [*submission.submit_failed(state, event), *state.saves()]
    if any(isinstance(action, Query | Check) for action in actions):
        return actions  # the round goes on with their answers
    submits = submission.submit_ready(state, event.now)
    return [*actions, *state.saves(), *submits]
