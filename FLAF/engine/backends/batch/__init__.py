"""What the batch systems share: staged job files, the start-up script, logs and commands."""
