"""What FLAF stores about a production: receipts, job files, history and the lease."""
