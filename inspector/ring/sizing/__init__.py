"""Estimates the dimensions of a defect by fitting a flaw model to the readings around it."""
