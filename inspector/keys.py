"""CURVE key files, which authenticate clients on sockets that other computers can reach."""

import os
from contextlib import suppress
from pathlib import Path

from inspector_models.errors import InputError
from inspector_models.validation import convert_os_errors, path_exists, require_file

KEY_LENGTH = 40  # characters, in ZeroMQ's Z85 encoding
KEY_FILE_LIMIT_MB = 1


def create_key_files(output_directory: Path, name: str) -> tuple[Path, Path]:
    """Create `name`.key and `name`.key_secret in `output_directory`, and return their paths.

    Existing files are never replaced.
    """
    import zmq.auth

    if name != Path(name).name or not name:
        raise InputError(
            "invalid key name", code="invalid_option", expected="a plain file name", actual=repr(name)
        )
    for path in (output_directory / f"{name}.key", output_directory / f"{name}.key_secret"):
        with convert_os_errors(path):
            if path_exists(path):
                raise InputError(
                    f"{path} already exists", code="file_exists", hint="choose another name or directory"
                )
    # The secret key must not be readable by other users, even briefly.
    previous_umask = os.umask(0o077)
    try:
        with convert_os_errors(output_directory):
            output_directory.mkdir(parents=True, exist_ok=True)
            public_path, secret_path = map(Path, zmq.auth.create_certificates(output_directory, name))
            public_path.chmod(0o644)
    finally:
        os.umask(previous_umask)
    return public_path, secret_path


def load_public_key(path: Path) -> bytes:
    """Return the public key in the .key or .key_secret file at `path`."""
    return _load_keys(path)[0]


def load_key_pair(path: Path) -> tuple[bytes, bytes]:
    """Return the public and the secret key in the .key_secret file at `path`."""
    public_key, secret_key = _load_keys(path)
    if secret_key is None or len(secret_key) != KEY_LENGTH:
        raise InputError(
            f"{path} contains no secret key", code="invalid_key", hint="use the .key_secret file"
        )
    return public_key, secret_key


def _load_keys(path: Path) -> tuple[bytes, bytes | None]:
    import zmq.auth

    require_file(path, KEY_FILE_LIMIT_MB)
    public_key, secret_key = b"", None
    with convert_os_errors(path), suppress(ValueError):
        public_key, secret_key = zmq.auth.load_certificate(path)
    if len(public_key) != KEY_LENGTH:
        raise InputError(
            f"{path} is not a key file", code="invalid_key", hint="create one with `inspector keys`"
        )
    return public_key, secret_key
