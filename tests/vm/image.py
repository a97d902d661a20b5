"""Builds the guest's disks. Each layer is cached outside the checkout until its sources change."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

from platformdirs import user_cache_path

VM_DIRECTORY = Path(__file__).resolve().parent
CHECKOUT = VM_DIRECTORY.parents[1]
CACHE = user_cache_path("magnetic-inspector") / "vm"
INSTALLED_PATHS = [
    "inspector",
    "drivers",
    "models",
    "deploy",
    "systemd",
    "pyproject.toml",
    "constraints.txt",
    ".python-version",
]


def build_image():
    """Return the directory that holds root.img, its files as root/, and data.img."""
    CACHE.mkdir(parents=True, exist_ok=True)
    _build_layer("base", CACHE / "base.tar", [])
    sources = [CACHE / "base.sha256", VM_DIRECTORY / "guest", *(CHECKOUT / name for name in INSTALLED_PATHS)]
    _build_layer("image", CACHE, sources)
    return CACHE


def _build_layer(layer, output_path, sources):
    script, stamp = VM_DIRECTORY / f"build_{layer}.sh", CACHE / f"{layer}.sha256"
    paths = sorted(path for source in (script, *sources) for path in (source, *source.rglob("*")))
    contents = b"".join(path.read_bytes() for path in paths if path.is_file() and path.suffix != ".pyc")
    digest = hashlib.sha256(contents).hexdigest()
    if not stamp.exists() or stamp.read_text() != digest:
        stamp.unlink(missing_ok=True)
        subprocess.run([script, output_path], check=True, env=os.environ | {"PYTHON": sys.executable})
        stamp.write_text(digest)
