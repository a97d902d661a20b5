"""Simulation of the magneto-optic camera."""
