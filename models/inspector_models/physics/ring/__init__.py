"""Simulation of the magnetometer ring."""
