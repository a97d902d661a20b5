"""Synthetic ring readings for training, the bench, tests and benchmarks."""
