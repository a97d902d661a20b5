"""The child processes of the service, one module each, and their common entry point."""
