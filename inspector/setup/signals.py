"""Signal handling for work that must shut down cleanly, however often it is interrupted."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# By default SIGTSTP (Ctrl-Z) would suspend a command with its coil on, and SIGQUIT (Ctrl-\) would kill it.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP)


@contextmanager
def catch_stop_signals() -> Iterator[threading.Event]:
    """Yield an event. Within the context, each of `STOP_SIGNALS` only sets that event."""
    stop_event = threading.Event()
    previous_handlers = {
        signal_number: signal.signal(signal_number, lambda *_: stop_event.set())
        for signal_number in STOP_SIGNALS
    }
    try:
        yield stop_event
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
