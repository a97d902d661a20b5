"""Offline analysis of scans and recorded jobs, with the same two stages as the service."""
