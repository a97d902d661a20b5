"""Access control for the page: none on a loopback address, and a bearer token on any other."""

import hmac
import ipaddress
import os
import re
import secrets
import stat
from contextlib import suppress
from pathlib import Path

from inspector_models.errors import InputError
from inspector_models.validation import convert_os_errors

# A technician types the token on a tablet, so it has no capitals and no look-alike characters.
TOKEN_ALPHABET = "abcdefghjkmnpqrstuvwxyz23456789"
GROUP_COUNT, GROUP_LENGTH = 4, 5  # 99 bits of entropy
MIN_TOKEN_LENGTH, MAX_TOKEN_LENGTH = 16, 200


def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback IP address or the name `localhost`."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_loopback_host_header(host_header: str) -> bool:
    """Return whether the HTTP `host_header`, with or without a port, names a loopback host.

    This check prevents DNS rebinding: if another site resolves its own name to 127.0.0.1, the browser
    lets that site read the response.
    """
    return is_loopback(re.sub(r":\d+$", "", host_header).strip("[]"))


def has_valid_token(token: str, authorization: str) -> bool:
    """Return whether the `authorization` header carries `token`. The comparison takes constant time."""
    return hmac.compare_digest(authorization.encode(errors="replace"), f"Bearer {token}".encode())


def load_token(path: Path) -> str:
    """Return the token at `path`. Create one if the file is missing, or empty after a power failure."""
    with convert_os_errors(path):
        with suppress(FileNotFoundError):
            file_status = path.stat()
            if not stat.S_ISREG(file_status.st_mode):
                raise InputError(
                    f"{path}: the token file is not a regular file",
                    code="invalid_config",
                    hint="set page.token_file to the path of a file",
                )
            if file_status.st_size:
                return _read_token(path, file_status.st_mode)
            path.unlink()
        return _create_token(path)


def _read_token(path: Path, mode: int) -> str:
    if mode & stat.S_IROTH:
        raise InputError(
            f"{path}: every user can read the token file",
            code="invalid_key",
            expected="mode 600",
            actual=f"mode {stat.S_IMODE(mode):o}",
            hint="restrict it with chmod 600",
        )
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        token = file.read(2 * MAX_TOKEN_LENGTH).strip()
    if not re.fullmatch(f"[!-~]{{{MIN_TOKEN_LENGTH},{MAX_TOKEN_LENGTH}}}", token):
        # The error has no `actual` value, because it would put the token in the log.
        raise InputError(
            f"{path}: invalid token",
            code="invalid_key",
            expected=f"{MIN_TOKEN_LENGTH} to {MAX_TOKEN_LENGTH} ASCII characters without spaces",
            hint="delete the file to generate a new token",
        )
    return token


def _create_token(path: Path) -> str:
    token = "-".join(
        "".join(secrets.choice(TOKEN_ALPHABET) for _ in range(GROUP_LENGTH)) for _ in range(GROUP_COUNT)
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(f"{token}\n")
    return token
