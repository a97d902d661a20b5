"""Bench power supplies, and the coils that they drive."""
