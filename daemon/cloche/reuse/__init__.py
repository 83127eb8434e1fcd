"""Answering from earlier work whose observed inputs are unchanged."""
