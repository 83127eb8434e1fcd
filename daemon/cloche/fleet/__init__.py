"""The executor on Temporal. Only a daemon with `--temporal`, and a worker, import it."""
