"""Simulators that turn solved responses, a pose and field conditions into readings or images."""
