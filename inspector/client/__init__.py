"""The library with which a robot's controller talks to the service."""

from inspector.client.client import Client
from inspector.client.connection import Busy, ClientKeys, Refused, ServiceSilent, Subscription

__all__ = ["Busy", "Client", "ClientKeys", "Refused", "ServiceSilent", "Subscription"]
