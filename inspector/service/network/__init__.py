"""The ZeroMQ sockets that clients connect to."""
