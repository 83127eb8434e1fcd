"""The append-only record of every operation, and its receipts."""
