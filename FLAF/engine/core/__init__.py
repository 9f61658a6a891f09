"""The engine's decisions, as pure functions: standard library only, no I/O and no clock."""
