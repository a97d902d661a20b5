"""Preparing a robot for inspection: device discovery, diagnostics and calibration."""
