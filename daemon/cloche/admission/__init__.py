"""Verifies a request and freezes it."""
