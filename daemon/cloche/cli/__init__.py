"""The `cloche` command."""
