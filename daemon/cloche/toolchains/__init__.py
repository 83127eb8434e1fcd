"""Freezing Node, programs and profiles into the image that a sandbox starts from."""
