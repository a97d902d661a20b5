"""Calibration on the reference slot, and the function check."""
