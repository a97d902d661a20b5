"""Real-time magnetic inspection of steel."""

VERSION = "0.2.0"
