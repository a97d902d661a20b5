"""Supplies on pseudo-terminals, which need real time: pyserial, a killed host, and reconnection."""

import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from inspector_drivers.emulated.korad import EmulatedKorad
from inspector_drivers.emulated.scpi import EmulatedScpi
from inspector_drivers.supplies.coil import Coil, find_coil
from inspector_drivers.supplies.coil_identity import CoilSpec
from inspector_drivers.supplies.korad import KoradSupply
from inspector_drivers.supplies.scpi import ScpiSupply
from inspector_drivers.supplies.serial_link import open_port


def open_scpi(path):
    return ScpiSupply(open_port(path), command_interval_s=0)


def test_supply_stays_on_after_its_host_is_killed_and_the_next_host_switches_it_off():
    host_script = (
        "import os, sys; from inspector_drivers.supplies import coil, korad, serial_link;"
        "coil.Coil(korad.KoradSupply(serial_link.open_port(sys.argv[1]), 0.02))"
        ".apply_current(0.25, 20);"
        "os.kill(os.getpid(), 9)"
    )
    with EmulatedKorad() as device:
        device.busy_s = 0  # command pacing is tested on the virtual clock
        assert subprocess.run([sys.executable, "-c", host_script, device.path]).returncode == -9
        assert device.coil_current_a() == pytest.approx(0.25, abs=0.005)
        killed_ns = time.monotonic_ns()
        with closing(Coil(KoradSupply(open_port(device.path), 0.02))):
            assert not device.output_on
            assert device.changed_ns > killed_ns


def test_unplugged_supply_stays_on_and_returns_on_another_terminal(raises_fault, faults, wait_until):
    with EmulatedScpi(faults=faults) as device:
        link = Path(device.path)
        terminal = link.resolve()
        coil = Coil(open_scpi(device.path))
        coil.apply_current(0.25, 20)
        with faults.injected("yoke", "unplugged"):
            wait_until(lambda: not link.is_symlink() and not terminal.exists())
            with raises_fault("coil_off_unconfirmed", hint="cable"):
                coil.check_current()
            coil.close()
            with raises_fault("port_open_failed"):
                open_port(device.path)
            assert device.output_on
        wait_until(link.exists)
        assert link.resolve() != terminal
        with closing(Coil(open_scpi(device.path))):
            assert not device.output_on


def test_identical_supplies_that_swap_names_are_each_matched_to_their_coil(raises_fault):
    yoke_spec, ring_spec = CoilSpec("yoke", "SN0001"), CoilSpec("ring coil", "SN0002")
    with EmulatedScpi() as yoke, EmulatedScpi(name="ring_coil") as ring:
        ring.identity = ring.identity.replace(b"SN0001", b"SN0002")
        openers = [partial(open_scpi, device.path) for device in (yoke, ring)]
        yoke.swap_names_with(ring)
        with raises_fault("supply_wrong_identity"):
            find_coil(openers[:1], yoke_spec, [ring_spec])
        with closing(find_coil(openers[::-1], ring_spec, [yoke_spec])) as ring_coil:
            ring_coil.apply_current(0.1, 20)
            with closing(find_coil(openers, yoke_spec, [ring_spec])) as yoke_coil:
                yoke_coil.apply_current(0.25, 20)
                assert [device.coil_current_a() for device in (yoke, ring)] == pytest.approx(
                    [0.25, 0.1], abs=0.01
                )
