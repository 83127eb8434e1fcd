"""The gRPC daemon: builds everything once and serves it."""
