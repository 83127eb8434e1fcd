"""Cloche runs Node tests on a frozen snapshot, in a sandbox, and commits one signed result."""
