"""Reaches the daemon over gRPC."""
