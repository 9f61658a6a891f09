"""What is there, what would run and why: the answers behind the `flaf` command."""
