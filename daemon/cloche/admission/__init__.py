"""The checks before T1."""
