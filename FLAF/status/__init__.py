"""Works out what exists, what would run and why, for the `flaf` command."""
