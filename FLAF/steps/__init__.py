"""One module per group of built-in steps: how their units are planned, and what they run."""
