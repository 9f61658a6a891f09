"""Runs units of work as jobs. It knows nothing of physics, of the analysis config, or of law."""
