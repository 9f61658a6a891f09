"""Trial runs on a few events, for `flaf check` and before jobs are submitted."""
