"""Storage behind root://, davs:// and https:// addresses, and the Rucio catalogue."""
