"""Simulated datasets, training, export and qualification. Requires the `train` extra."""
