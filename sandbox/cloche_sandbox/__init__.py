"""Runs one program under a profile. Knows nothing of Node, Git or gRPC."""
