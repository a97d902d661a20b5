"""Serves the page in the calling process, for `inspector page`."""

import asyncio
from contextlib import closing

from inspector.config.schema import PageConfig
from inspector.page.endpoints import ServiceEndpoints
from inspector.page.listener import PageListener, open_listener
from inspector.page.server import PageServer
from inspector.service.workers.entry_point import STOP_SIGNALS


def serve_standalone(page_config: PageConfig, endpoints: ServiceEndpoints) -> None:
    """Serve the page of the service at `endpoints`, as set by `page_config`, until a stop signal arrives."""
    endpoints.validate_endpoints()
    with closing(open_listener(page_config)) as listener:
        asyncio.run(_serve_until_signal(listener, endpoints))


async def _serve_until_signal(listener: PageListener, endpoints: ServiceEndpoints) -> None:
    stop_event = asyncio.Event()
    for signal_number in STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(signal_number, stop_event.set)
    print(listener.startup_message, flush=True)
    await PageServer(endpoints, listener.token).serve_requests(listener.server_socket, stop_event)
