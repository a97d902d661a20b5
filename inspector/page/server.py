"""The page's HTTP server. All routes are read-only."""

import asyncio
import logging
import socket
import time
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from inspector.page.auth import has_valid_token, is_loopback_host_header
from inspector.page.endpoints import ServiceEndpoints
from inspector.page.state_store import StateStore
from inspector.page.subscriber import ServiceSubscriber

STATIC_DIRECTORY = Path(__file__).with_name("static")
JSON_MEDIA_TYPE = "application/json"
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
SHUTDOWN_TIMEOUT_S = 0.2
# If a tablet is disconnected for less than this, the service need not send the whole map again.
UNSUBSCRIBE_DELAY_S = 60.0


class PageServer:
    """Serves the static files, and the data of the service at `endpoints`.

    If `token` is set, the two data routes require it. The static files contain no job data, and do not.
    The server subscribes at the first data request, and unsubscribes `unsubscribe_delay_s` after the last.
    """

    def __init__(
        self, endpoints: ServiceEndpoints, token: str | None, unsubscribe_delay_s: float = UNSUBSCRIBE_DELAY_S
    ) -> None:
        self._endpoints = endpoints
        self._token = token
        self._unsubscribe_delay_s = unsubscribe_delay_s
        self._subscriber: ServiceSubscriber | None = None
        self._static_paths = {
            path.name: path for path in STATIC_DIRECTORY.iterdir() if path.suffix in MEDIA_TYPES
        }

    async def serve_requests(self, server_socket: socket.socket, stop_event: asyncio.Event) -> None:
        """Serve HTTP on the listening `server_socket` until `stop_event` is set."""
        app = web.Application(middlewares=[self._check_origin])
        app.on_response_prepare.append(_add_security_headers)
        app.router.add_get("/changes", self._get_changes)
        app.router.add_get("/coverage", self._get_coverage)
        app.router.add_get("/{name:[^/]*}", self._get_static_file)
        logging.getLogger("aiohttp.server").addFilter(_is_safe_to_log)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=SHUTDOWN_TIMEOUT_S)
        await runner.setup()
        try:
            await web.SockSite(runner, server_socket).start()
            await stop_event.wait()
        finally:
            await runner.cleanup()
            self._stop_subscriber()

    @web.middleware
    async def _check_origin(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "")
        if not self._token and not is_loopback_host_header(host):
            raise web.HTTPForbidden(text="without a token, the Host header must be localhost or 127.0.0.1")
        if request.headers.get("Origin") not in (None, f"http://{host}", f"https://{host}"):
            raise web.HTTPForbidden(text="cross-origin requests are not allowed")
        return await handler(request)

    async def _get_static_file(self, request: web.Request) -> web.Response:
        if not (path := self._static_paths.get(request.match_info["name"] or "index.html")):
            raise web.HTTPNotFound
        return web.Response(body=path.read_bytes(), content_type=MEDIA_TYPES[path.suffix], charset="utf-8")

    async def _get_changes(self, request: web.Request) -> web.Response:
        self._authorize_request(request)
        subscriber = self._ensure_subscriber()
        changes = (
            _encode_changes(subscriber.health_monitor.store, "service", request),
            _encode_changes(subscriber.job_subscriber.store, "job", request),
        )
        body = b'{"now_s":%.3f,"service":%s,"job":%s}' % (time.monotonic(), *changes)
        return web.Response(body=body, content_type=JSON_MEDIA_TYPE)

    async def _get_coverage(self, request: web.Request) -> web.Response:
        """Return the coverage. It can be large, so it has its own route and never delays `/changes`."""
        self._authorize_request(request)
        job_subscriber = self._ensure_subscriber().job_subscriber
        fetcher = job_subscriber.fetcher
        if not fetcher or not fetcher.coverage_gzip or request.query.get("job") != job_subscriber.store.id:
            raise web.HTTPNotFound
        return web.Response(
            body=fetcher.coverage_gzip, content_type=JSON_MEDIA_TYPE, headers={"Content-Encoding": "gzip"}
        )

    def _authorize_request(self, request: web.Request) -> None:
        # Another site could not read the response, but its requests would still load the service.
        if request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
            raise web.HTTPForbidden(text="cross-origin requests are not allowed")
        if self._token and not has_valid_token(self._token, request.headers.get("Authorization", "")):
            raise web.HTTPUnauthorized(headers={"WWW-Authenticate": "Bearer"})

    def _ensure_subscriber(self) -> ServiceSubscriber:
        """Return the subscriber, starting one if necessary, and restart its idle timer."""
        if not self._subscriber:
            self._subscriber = ServiceSubscriber(self._endpoints)
            asyncio.get_running_loop().call_later(self._unsubscribe_delay_s, self._stop_subscriber_if_idle)
        self._subscriber.idle_timer.record_request()
        return self._subscriber

    def _stop_subscriber_if_idle(self) -> None:
        subscriber = self._subscriber
        if subscriber and (remaining_s := self._unsubscribe_delay_s - subscriber.idle_timer.idle_s) > 0:
            asyncio.get_running_loop().call_later(remaining_s, self._stop_subscriber_if_idle)
        else:
            self._stop_subscriber()

    def _stop_subscriber(self) -> None:
        if self._subscriber:
            self._subscriber.stop_event.set()
            self._subscriber = None


def _encode_changes(store: StateStore, name: str, request: web.Request) -> bytes:
    """Encode the changes to `store` after the query parameters `name` (a store id) and `name`_version."""
    try:
        version = int(request.query.get(f"{name}_version", 0))
    except ValueError:
        raise web.HTTPBadRequest(text=f"{name}_version must be an integer") from None
    return store.encode_changes(request.query.get(name, ""), version)


async def _add_security_headers(_request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(SECURITY_HEADERS)


def _is_safe_to_log(record: logging.LogRecord) -> bool:
    """Reject aiohttp's `record` of a malformed request, which may quote the token."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
