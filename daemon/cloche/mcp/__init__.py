"""Serves one checkout's tests to an agent, over the Model Context Protocol."""
