"""`inspector`, with the CPU time that the emulators take in the service's processes counted in two files.

Those processes are forked from this one, and the files are in the directory named by EMULATOR_CPU_DIRECTORY.
"""

import mmap
import os
import time
from pathlib import Path


def wrap_with_counter(owner, name, counter):
    """Make the method `name` of the class `owner` add its CPU time in ns to `counter`."""
    method = getattr(owner, name)

    def call_counted(*arguments):
        start_ns = time.thread_time_ns()
        try:
            return method(*arguments)
        finally:
            counter[0] += time.thread_time_ns() - start_ns

    setattr(owner, name, call_counted)


def open_counter(process):
    """Return the shared counter of `process`, in ns."""
    with (Path(os.environ["EMULATOR_CPU_DIRECTORY"]) / process).open("r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 8)).cast("q")


if __name__ == "__main__":
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as `inspector` does, before NumPy loads
    from inspector.__main__ import start
    from inspector_drivers.emulated.camera import EmulatedCapture
    from inspector_drivers.emulated.i2c import EmulatedBus

    wrap_with_counter(EmulatedBus, "ioctl", open_counter("ring"))
    wrap_with_counter(EmulatedCapture, "grab", open_counter("camera"))
    wrap_with_counter(EmulatedCapture, "retrieve", open_counter("camera"))
    start()
