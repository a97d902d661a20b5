"""Upgrades that fail before they reach the service. They run on the host, in a copy of the guest's files."""

import subprocess
import tempfile
from pathlib import Path

import pytest

BUNDLE = "root/magnetic-inspector-x86_64"


@pytest.fixture
def root(image):
    """Its files are hard links, so they may be removed or replaced, but not written to."""
    with tempfile.TemporaryDirectory(dir=image) as directory:
        subprocess.run(["cp", "-al", image / "root", directory], check=True)
        yield Path(directory) / "root"


def run_failing_upgrade(root):
    def list_releases():
        return {path.name: path.resolve().name for path in (root / "opt/magnetic-inspector").iterdir()}

    before = list_releases()
    command = [Path(__file__).with_name("in_root.sh"), root, f"/{BUNDLE}/deploy/install.sh"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, list_releases()) == (1, before)
    return result.stdout + result.stderr


def test_an_incomplete_bundle_changes_nothing(root):
    (wheel,) = (root / BUNDLE).glob("wheels/numpy-*")
    wheel.unlink()
    assert "depends on numpy" in run_failing_upgrade(root)


def test_a_version_that_refuses_the_configuration_changes_nothing(root):
    config = root / "etc/magnetic-inspector/robot.toml"
    config.unlink()
    config.write_text("retired_key = 1")
    assert "retired_key: unknown key" in run_failing_upgrade(root)


def test_a_missing_python_is_reported(root):
    (python,) = root.glob("usr/local/bin/python3*")
    python.unlink()
    assert f"no {python.name} in /usr/local/bin" in run_failing_upgrade(root)


def test_a_python_that_the_service_could_not_see_is_refused(root):
    (python,) = root.glob("usr/local/bin/python3*")
    (directory,) = root.glob("opt/python3*")
    directory.rename(root / "home/python")
    python.unlink()
    python.symlink_to(f"/home/python/bin/{python.name}")
    assert "is in a home directory" in run_failing_upgrade(root)
