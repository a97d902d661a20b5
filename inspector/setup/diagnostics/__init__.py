"""`inspector doctor`: observes the devices, directly or through a running service, and checks the result.

Both probes produce the same `Observations`, so each check is written once.
"""
