"""Turns raw readings into validated, spatially resampled readings with the background removed."""
