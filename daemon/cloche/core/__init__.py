"""Identities, digests, limits, errors and verdict rules. No I/O."""
