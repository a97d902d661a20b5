"""The main process's supervision of both coils, and their effect on the ring's readings."""

import threading
import time
from contextlib import suppress

from inspector.atomic_io import COILS_HELD_OFF_FILE_NAME
from inspector.config.schema import Config
from inspector.messages import CoilState
from inspector.ring.readings import Reason
from inspector.service.coils import supplies
from inspector.service.coils.lease import CoilLease
from inspector.service.ipc.channel import RING, RING_COIL, YOKE, IpcChannel
from inspector.service.ipc.messages import Reading, ResetSensors
from inspector.service.supervisor import HANG_TIMEOUT_NS, ChildProcess
from inspector_models.validation import path_exists

# A guard reports after every exchange with its supply, and an unanswered exchange takes at most this long.
MAX_EXCHANGE_NS = 400_000_000
HELD_OFF_MESSAGE = "the coils are held off until a job is started"


class CoilManager:
    """Holds a lease for each supply in `config`. `open_serial` serves to take over from a lost guard."""

    def __init__(self, config: Config, channel: IpcChannel, open_serial: supplies.OpenSerial) -> None:
        self._devices = config.devices
        self._channel = channel
        self._open_serial = open_serial
        self.leases = {name: CoilLease(channel, name) for name in config.devices.get_supplies()}
        # The hold is also stored in a file, because a service that crashes is restarted automatically.
        self._held_off_path = config.service.jobs_dir / COILS_HELD_OFF_FILE_NAME
        self.is_held_off = path_exists(self._held_off_path)
        self._takeover_threads: dict[str, threading.Thread] = {}
        # Counts the periods in which the yoke may have been on. A reading is valid only if the sensors were
        # reset after the last of them.
        self._reset_number = 0
        self._was_yoke_off = True

    def set_held_off(self, is_held_off: bool) -> None:
        """Hold every coil off, or release the hold if `is_held_off` is False. It survives a restart."""
        self.is_held_off = is_held_off
        self.update_coils(time.monotonic_ns())
        with suppress(OSError):
            if is_held_off:
                self._held_off_path.touch()
            else:
                self._held_off_path.unlink()

    def get_states(self, now_ns: int) -> dict[str, CoilState]:
        """Return the state of each coil at `now_ns`, by name."""
        return {name: lease.get_state(now_ns) for name, lease in self.leases.items()}

    def check_reading(self, reading: Reading) -> Reason:
        """Return why the coils or vibration invalidate `reading`, or `Reason.OK`."""
        if not self._check_yoke_off(reading.read_ns) or reading.reset_number != self._reset_number:
            return Reason.YOKE_ON
        if RING_COIL in self.leases and self.leases[RING_COIL].get_state(reading.read_ns) != "on":
            return Reason.COIL_OFF
        return Reason.VIBRATION if reading.has_vibration else Reason.OK

    def update_coils(self, now_ns: int) -> None:
        """Renew the ring coil's lease, and request a sensor reset if the yoke is off again at `now_ns`."""
        if ring_coil := self._devices.ring_coil:
            self.leases[RING_COIL].maintain_current(0 if self.is_held_off else ring_coil.current_a)
        if self._devices.ring and self._check_yoke_off(now_ns):
            self._channel.send_message(RING, ResetSensors(self._reset_number))

    def supervise_guard(self, guard: ChildProcess, now_ns: int) -> None:
        """If `guard` has died or hangs at `now_ns`, switch its supply off, and then restart it.

        A new guard takes too long to start, so a thread of this process switches the supply off.
        """
        name = guard.name
        command_interval_ns = int(1e9 * supplies.get_command_interval_s(self._devices.get_supplies()[name]))
        is_urgent = name == YOKE and self.leases[name].is_energised
        if guard.check_alive(now_ns, MAX_EXCHANGE_NS + command_interval_ns if is_urgent else HANG_TIMEOUT_NS):
            return
        self.leases[name].clear_report()
        if name not in self._takeover_threads:
            openers = supplies.list_supply_openers(self._devices, name, self._open_serial)
            self._takeover_threads[name] = threading.Thread(
                target=supplies.switch_off_supplies, args=(openers,)
            )
            self._takeover_threads[name].start()
        elif not self._takeover_threads[name].is_alive() and guard.is_restart_allowed(now_ns):
            del self._takeover_threads[name]
            guard.restart_process()

    def _check_yoke_off(self, now_ns: int) -> bool:
        """Return whether the yoke is absent or known to be off, and count each change to off."""
        is_off = YOKE not in self.leases or self.leases[YOKE].get_state(now_ns) == "off"
        if is_off and not self._was_yoke_off:
            self._reset_number += 1
        self._was_yoke_off = is_off
        return is_off
