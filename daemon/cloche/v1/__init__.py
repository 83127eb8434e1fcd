"""Messages generated from `protos/` by `scripts/stubs`."""
