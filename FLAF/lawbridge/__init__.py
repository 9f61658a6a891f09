"""Connects FLAF to law: the workflow proxy, targets and parameters."""
