"""The service's own data on disk: jobs, recordings, calibrations and function checks."""
