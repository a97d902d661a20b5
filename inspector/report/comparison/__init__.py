"""Compares a job with an earlier job on the same plate."""
