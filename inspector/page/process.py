"""Runs and restarts the page process. This module does not import the web server, to save memory."""

import logging
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from inspector.page.endpoints import ServiceEndpoints
from inspector.page.listener import PageListener

EXIT_CHECK_INTERVAL_S = 2.0

log = logging.getLogger(__name__)


@contextmanager
def run_in_background(target: Callable[[threading.Event], None]) -> Iterator[None]:
    """Run `target` in a thread. On exit, set the event that was passed to it, and join the thread."""
    stop_event = threading.Event()
    thread = threading.Thread(target=target, args=(stop_event,))
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def run_page_process(listener: PageListener, endpoints: ServiceEndpoints) -> AbstractContextManager[None]:
    """Serve the page for `endpoints` on `listener`, in a process that is restarted if it exits."""

    def supervise_process(stop_event: threading.Event) -> None:
        while not stop_event.is_set():
            try:
                _run_process_once(stop_event, listener, endpoints)
            except OSError as error:
                log.warning("the page process cannot be started: %s", error)
                stop_event.wait(EXIT_CHECK_INTERVAL_S)

    return run_in_background(supervise_process)


def _run_process_once(
    stop_event: threading.Event, listener: PageListener, endpoints: ServiceEndpoints
) -> None:
    descriptor = listener.server_socket.fileno()
    # -P keeps the working directory off sys.path. In its own process group, the child receives no Ctrl-C.
    command = [sys.executable, "-P", "-m", "inspector.page"]
    with subprocess.Popen(command, 0, stdin=subprocess.PIPE, pass_fds=[descriptor], process_group=0) as child:
        try:
            assert child.stdin
            # The token goes through a pipe, because other users can read a command line.
            with suppress(BrokenPipeError):
                child.stdin.write(pickle.dumps((descriptor, endpoints, listener.token)))
            while not stop_event.wait(EXIT_CHECK_INTERVAL_S):
                if child.poll() is not None:
                    log.warning("the page process exited with status %d; restarting it", child.returncode)
                    return
        finally:
            child.kill()  # safe, because the page process stores nothing
