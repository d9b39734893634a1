"""Experiments on a sample of a run: `select`, `tune` and `compare`."""
