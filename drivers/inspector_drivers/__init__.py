"""Device drivers, which convert bytes on a bus to timestamped physical values."""
