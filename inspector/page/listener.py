"""The page's listening socket, with its URL and its access token."""

import socket
from dataclasses import dataclass, field
from pathlib import Path

from inspector.config.schema import PageConfig
from inspector.errors import ServiceError
from inspector.page.auth import is_loopback, load_token


class ListenError(ServiceError):
    """The page's port is in use, or its address does not belong to this computer."""


@dataclass(frozen=True)
class PageListener:
    """An open `server_socket` and its `url`. On a loopback address, `token` and `token_file` are None."""

    server_socket: socket.socket
    url: str
    token_file: Path | None
    token: str | None = field(repr=False)

    @property
    def startup_message(self) -> str:
        """The page's address, for the technician. It is logged, so it names only the token's file."""
        token_hint = f" (the access token is in {self.token_file})" if self.token_file else ""
        return f"The live page is at {self.url}{token_hint}"

    def close(self) -> None:
        """Close the listening socket, which frees the port."""
        self.server_socket.close()


def open_listener(page_config: PageConfig) -> PageListener:
    """Listen on the host and port of `page_config`, and load the token unless the host is loopback."""
    host, port = page_config.host, page_config.port
    token_file = None if is_loopback(host) else page_config.token_file
    token = load_token(token_file) if token_file else None
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        server_socket = socket.create_server((host, port), family=family)
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        raise ListenError(
            f"the page cannot listen on {host} port {port}: {reason}",
            code="endpoint_unavailable",
            hint="choose another host or port for the page",
        ) from error
    url = f"http://{_format_url_host(host)}:{server_socket.getsockname()[1]}/"
    return PageListener(server_socket, url, token_file, token)


def _format_url_host(host: str) -> str:
    if host in ("0.0.0.0", "::"):
        return socket.gethostname()
    return f"[{host}]" if ":" in host else host
