"""Access, from the same computer, to the service that a configuration describes and to its jobs directory."""

import os
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from inspector.client import Client, ClientKeys, Subscription
from inspector.config.schema import Config
from inspector.errors import ServiceError
from inspector.messages import Health, JobSummary
from inspector_models.errors import InputError

PROBE_TIMEOUT_S = 0.3
START_SERVICE_HINT = (
    "start it with `inspector run`, or if it is installed: sudo systemctl start magnetic-inspector"
)


def resolve_local_endpoint(bind_endpoint: str) -> str:
    """Return the endpoint at which a local client reaches a socket bound to `bind_endpoint`.

    A service may bind to all interfaces, or to one interface by name. A client cannot connect to either.
    """
    if not bind_endpoint.startswith("tcp://"):
        return bind_endpoint
    host, _, port = bind_endpoint.removeprefix("tcp://").rpartition(":")
    if host in ("*", "0.0.0.0"):
        return f"tcp://127.0.0.1:{port}"
    import psutil

    addresses = psutil.net_if_addrs().get(host, [])
    host = next((address.address for address in addresses if address.family == socket.AF_INET), host)
    return f"tcp://{host}:{port}"


def get_local_keys(config: Config) -> ClientKeys | None:
    """Return client keys for the service of `config`, or None if it uses no keys.

    The service accepts its own key pair, so any user who can read its secret key can connect.
    """
    keys = config.service.keys
    return ClientKeys(service=keys.secret, secret=keys.secret) if keys else None


def is_service_running(config: Config) -> bool:
    """Return whether a process listens on the control endpoint of `config`.

    This needs no keys and no reply, so a hung service counts as running.
    """
    endpoint = resolve_local_endpoint(config.service.control)
    transport, _, address = endpoint.partition("://")
    with socket.socket(socket.AF_UNIX if transport == "ipc" else socket.AF_INET) as probe_socket:
        probe_socket.settimeout(PROBE_TIMEOUT_S)
        try:
            if transport == "ipc":
                probe_socket.connect("\0" + address[1:] if address.startswith("@") else address)
            else:
                host, _, port = address.rpartition(":")
                probe_socket.connect((host, int(port)))
        except ConnectionRefusedError, FileNotFoundError:
            return False
        except (OSError, OverflowError) as error:
            raise ServiceError(
                f"cannot determine whether the service is running at {endpoint}: {error}",
                code="endpoint_unavailable",
            ) from error
    return True


def connect_to_service(config: Config, timeout_s: float = 5.0) -> Client:
    """Return a client of the service of `config`, whose requests time out after `timeout_s`."""
    service = config.service
    if not is_service_running(config):
        raise ServiceError(
            f"the service is not running at {service.control}",
            code="service_not_running",
            hint=START_SERVICE_HINT,
        )
    publish, control = resolve_local_endpoint(service.publish), resolve_local_endpoint(service.control)
    return Client(publish, control, timeout_s=timeout_s, keys=get_local_keys(config))


def subscribe_to_service(config: Config, topic: str, timeout_s: float) -> Subscription:
    """Subscribe to `topic` of the service of `config`, with a `timeout_s` independent of any client's."""
    endpoint = resolve_local_endpoint(config.service.publish)
    return Subscription(endpoint, topic, timeout_s=timeout_s, keys=get_local_keys(config))


def fetch_latest_health(client: Client) -> tuple[str | None, Health]:
    """Return the id of the open job, or None, and the current health of the service behind `client`."""
    with closing(client.subscribe("health")) as subscription:
        client.about()  # The service publishes its health immediately after this request.
        _, message = next(subscription)
    return message["job"], Health.model_validate(message)


def fetch_open_requested_job(client: Client) -> JobSummary | None:
    """Return the summary of the open job, or None if it has ended or the service opened it automatically."""
    summary = client.fetch_summary()
    return summary if summary.requested and not summary.ended else None


@contextmanager
def suspend_open_job(client: Client) -> Iterator[None]:
    """End the open job of `client`'s service, so that it cannot record a reference slot as a defect.

    If a job was open, a new one is opened when the context exits.
    """
    job_id, _ = fetch_latest_health(client)
    if job_id:
        client.end_job()
    try:
        yield
    finally:
        if job_id:
            client.ensure_job()


def find_existing_jobs_ancestor(config: Config) -> Path:
    """Return the jobs directory of `config`, or its nearest ancestor that this user can see."""
    jobs_directory = config.service.jobs_dir
    return next(path for path in (jobs_directory, *jobs_directory.parents) if os.path.lexists(path))


def require_readable_jobs_directory(config: Config) -> None:
    """Raise InputError unless this user can read the jobs directory of `config`.

    The installed service owns its jobs directory, and an unreadable one would otherwise appear empty.
    """
    directory = find_existing_jobs_ancestor(config)
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory", code="invalid_config", hint="check jobs_dir")
    if not os.access(directory, os.R_OK | os.X_OK):
        raise InputError(
            f"this user may not read {directory}",
            code="file_access_failed",
            hint="use sudo, or join the group that owns it",
        )
