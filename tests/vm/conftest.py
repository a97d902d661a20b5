import os
import shutil

import pytest

from inspector_drivers.emulated.korad import EmulatedKorad
from tests.vm.image import build_image
from tests.vm.machine import boot_guest


@pytest.fixture(scope="session")
def image():
    programs = ["micromamba", "mmdebstrap", "mke2fs", "qemu-system-x86_64"]
    if os.geteuid() or not all(map(shutil.which, programs)):
        pytest.exit(f"this needs root, and {', '.join(programs)}", returncode=1)
    return build_image()


@pytest.fixture(scope="session")
def supply():
    """It is served on the host, so its true state can be seen whatever happens to the guest."""
    with EmulatedKorad() as supply:
        yield supply


@pytest.fixture(scope="session")
def guest(image, supply, tmp_path_factory):
    with boot_guest(image, supply.path, tmp_path_factory.mktemp("guest")) as guest:
        yield guest
