"""The driver as a pure state machine: `handle(state, event)` returns the actions to perform."""
