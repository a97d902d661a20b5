"""The running service: a main process that detects and publishes, and one worker process per task."""
