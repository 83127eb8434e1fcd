"""Runs the files of a frozen dispatch."""
