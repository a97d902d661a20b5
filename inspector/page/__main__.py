"""Entry point of the page process. It reads its arguments from standard input, and exits at end of file."""

import asyncio
import logging
import os
import pickle
import socket
import sys
from pathlib import Path

from inspector.page.server import PageServer

NICENESS = 5  # reading acquisition has priority over the page


async def serve_until_parent_exits() -> None:
    """Serve the page on the inherited listening socket until the parent closes standard input."""
    socket_descriptor, endpoints, token = pickle.load(sys.stdin.buffer)
    parent_exited = asyncio.Event()
    asyncio.get_running_loop().add_reader(sys.stdin, parent_exited.set)
    await PageServer(endpoints, token).serve_requests(socket.socket(fileno=socket_descriptor), parent_exited)


if __name__ == "__main__":
    Path("/proc/self/comm").write_text("page")  # the process name that `top` shows
    os.nice(NICENESS)
    logging.basicConfig(format="%(asctime)s %(message)s")
    asyncio.run(serve_until_parent_exits())
