"""Turning a checkout or a commit into a world and its dependencies."""
