"""Rig definitions, physical simulation, network architectures and the shipped models."""
