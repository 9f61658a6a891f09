"""The analyst's code: what it imports and names, its fingerprint, and its frozen copies."""
