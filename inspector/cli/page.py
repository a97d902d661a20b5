"""`page`: serving the live page on its own, beside the service, or beside a bench."""

import logging
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from inspector.cli.options import RobotConfigArgument, RobotConfigOption, load_robot_config
from inspector.cli.parsing import apply_options
from inspector.errors import ServiceError
from inspector_models.errors import InputError

if TYPE_CHECKING:
    from inspector.config.schema import Config
    from inspector.page.endpoints import ServiceEndpoints
    from inspector.page.listener import PageListener

app = typer.Typer()
logger = logging.getLogger(__name__)

RETRY_INTERVAL_S = 2.0


@app.command("page")
def serve_page(
    context: typer.Context,
    config_argument: RobotConfigArgument = None,
    config_path: RobotConfigOption = None,
    host: Annotated[
        str | None,
        typer.Option(
            "--host",
            metavar="ADDRESS",
            help="The address to listen on. 0.0.0.0 allows other devices, which need the access token.",
        ),
    ] = None,
    port: Annotated[
        int | None,
        typer.Option("--port", help="Default: the configured port, or 8055. 0 selects a free port."),
    ] = None,
    publish_endpoint: Annotated[
        str | None,
        typer.Option("--publish", metavar="ENDPOINT", help="A remote service's publish endpoint."),
    ] = None,
    control_endpoint: Annotated[
        str | None, typer.Option("--control", metavar="ENDPOINT", help="That service's control endpoint.")
    ] = None,
    service_key_path: Annotated[
        Path | None, typer.Option("--service-key", metavar="FILE", help="That service's public key (.key).")
    ] = None,
    client_key_path: Annotated[
        Path | None,
        typer.Option("--client-key", metavar="FILE", help="The .key_secret of a client that it accepts."),
    ] = None,
) -> None:
    """Serve the live page of a running service."""
    from inspector.client import ClientKeys
    from inspector.config.schema import Config
    from inspector.page.endpoints import ServiceEndpoints
    from inspector.page.standalone import serve_standalone

    if bool(publish_endpoint) != bool(control_endpoint):
        raise InputError("--publish and --control go together", code="invalid_option")
    if bool(service_key_path) != bool(client_key_path) or (service_key_path and not publish_endpoint):
        raise InputError(
            "--service-key and --client-key go together, and require --publish and --control",
            code="invalid_option",
        )
    if publish_endpoint and not (config_argument or config_path):
        config = Config()
    else:
        config = load_robot_config(context, config_argument, config_path)
    if publish_endpoint and control_endpoint:
        keys = ClientKeys(service_key_path, client_key_path) if service_key_path and client_key_path else None
        endpoints = ServiceEndpoints(publish_endpoint, control_endpoint, keys)
    else:
        endpoints = _resolve_local_endpoints(config)
    serve_standalone(apply_options(config.page, host=host, port=port), endpoints)


@contextmanager
def serving_page(config: Config, port: int | None = None) -> Iterator[PageListener]:
    """Serve the live page of the service of `config` in a child process, at the yielded listener's `url`.

    `port` replaces the configured port; 0 selects a free one.
    """
    from inspector.page.listener import open_listener
    from inspector.page.process import run_page_process

    with (
        closing(open_listener(apply_options(config.page, port=port))) as listener,
        run_page_process(listener, _resolve_local_endpoints(config)),
    ):
        yield listener


def serve_page_in_background(config: Config) -> AbstractContextManager[None]:
    """Return a context that serves the live page if `config` enables it.

    Errors are logged and never raised. The page is retried, because a network interface may come up late.
    """
    from inspector.page.process import run_in_background

    def serve_until_stopped(stop_event: threading.Event) -> None:
        last_error_message = ""
        while config.page.enabled and not stop_event.is_set():
            try:
                with serving_page(config) as listener:
                    with suppress(OSError):  # The reader of standard output may have exited.
                        print(listener.startup_message, flush=True)
                    stop_event.wait()
            except (InputError, ServiceError, OSError) as error:
                if str(error) != last_error_message:
                    last_error_message = str(error)
                    logger.warning("%s; the service continues without its live page", error)
                stop_event.wait(RETRY_INTERVAL_S)

    return run_in_background(serve_until_stopped)


def _resolve_local_endpoints(config: Config) -> ServiceEndpoints:
    from inspector.page.endpoints import ServiceEndpoints
    from inspector.setup.service_connection import get_local_keys, resolve_local_endpoint

    return ServiceEndpoints(
        resolve_local_endpoint(config.service.publish),
        resolve_local_endpoint(config.service.control),
        get_local_keys(config),
    )
