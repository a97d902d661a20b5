"""Where each worker process starts. It imports little, because every worker pays for that in memory."""

import ctypes
import os
import signal
import sys
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from inspector.errors import ServiceError
from inspector.service.ipc.channel import ASSESSMENT, MAIN, RECORDER, IpcChannel
from inspector.service.ipc.messages import FatalError
from inspector_models.errors import InputError

LOW_PRIORITY_PROCESSES = (ASSESSMENT, RECORDER)  # they yield to the processes that readings pass through
LOW_PRIORITY_NICENESS = 5
M_MMAP_THRESHOLD = -3  # the parameter of mallopt(3)
MMAP_THRESHOLD_BYTES = 262_144
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run_worker(socket_directory: Path, process_name: str, target: str, arguments: tuple[Any, ...]) -> None:
    """Call `target`, a `module:function` in this package, with an `IpcChannel` and `arguments`.

    The channel is that of `process_name` in `socket_directory`.
    """
    # Ctrl-C and systemd signal all processes at once, but the main process must stop the workers in order.
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    Path("/proc/self/comm").write_text(process_name)  # the name that `top` shows
    if process_name in LOW_PRIORITY_PROCESSES:
        os.nice(LOW_PRIORITY_NICENESS)
    # Without a fixed threshold, the C library never returns the memory of a look's images to the kernel.
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES)
    channel = IpcChannel(socket_directory, process_name)
    try:
        resolve_name(f"{__package__}.{target}")(channel, *arguments)
    except (InputError, ServiceError) as error:
        channel.send_message(MAIN, FatalError(error))
        sys.exit(1)
    finally:
        channel.close()
