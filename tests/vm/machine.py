"""A guest in QEMU, under software emulation: its boot, commands to it, and the service's health."""

import json
import socket
import subprocess
import time
from contextlib import contextmanager

TIMEOUT_S = 600  # on the host's clock; it only stops a failing test from hanging
KERNEL_OPTIONS = "root=/dev/vda rw console=ttyS0 quiet mitigations=off systemd.journald.forward_to_console"


@contextmanager
def boot_guest(image, supply_path, log_directory):
    """Boot `image` without modifying it. The console and the health messages go to `log_directory`."""
    (commands, guest_commands), (monitor, guest_monitor) = socket.socketpair(), socket.socketpair()
    (kernel,), (initrd,) = image.glob("root/boot/vmlinuz-*"), image.glob("root/boot/initrd.img-*")
    options = [
        ("-accel", "tcg"),
        ("-cpu", "Nehalem"),  # the oldest that numpy's wheels run on
        ("-m", "2G"),
        # The guest's clock advances 1 ns for each instruction. It then sees a 1 GHz processor however slow
        # or busy the host is, and no shipped timeout needs relaxing.
        ("-icount", "shift=0"),
        ("-kernel", kernel),
        ("-initrd", initrd),
        ("-append", KERNEL_OPTIONS),
        ("-drive", f"file={image}/root.img,format=raw,if=virtio,snapshot=on"),
        ("-drive", f"file={image}/data.img,format=raw,if=virtio,snapshot=on"),
        ("-display", "none"),
        ("-serial", f"file:{log_directory}/console.log"),
        ("-chardev", f"socket,id=monitor,fd={guest_monitor.fileno()}"),
        ("-mon", "monitor"),
        ("-chardev", f"socket,id=commands,fd={guest_commands.fileno()}"),
        ("-chardev", f"file,id=health,path={log_directory}/health.jsonl"),
        ("-chardev", f"serial,id=supply,path={supply_path}"),
        ("-device", "virtio-serial"),
        ("-device", "virtserialport,name=commands,chardev=commands"),
        ("-device", "virtserialport,name=health,chardev=health"),
        ("-device", "qemu-xhci"),
    ]
    command = ["qemu-system-x86_64", "-nodefaults", *(argument for option in options for argument in option)]
    with guest_commands, guest_monitor:
        qemu = subprocess.Popen(command, pass_fds=[guest_commands.fileno(), guest_monitor.fileno()])
    with commands, monitor, qemu:
        try:
            yield Machine(qemu, commands, monitor, log_directory)
        finally:
            qemu.kill()


class Machine:
    def __init__(self, qemu, commands, monitor, log_directory):
        commands.settimeout(TIMEOUT_S)
        self.qemu = qemu
        self._commands = commands.makefile("rw")
        self._monitor = monitor
        self._log_directory = log_directory

    def run_command(self, command, status=0):
        """Run a shell `command` as root, check its exit `status`, and return its output."""
        print(json.dumps(command), file=self._commands, flush=True)
        actual_status, output = json.loads(self._commands.readline())
        assert actual_status == status, f"{command}: {output}"
        return output

    def run_script(self, name):
        return self.run_command(f"/opt/magnetic-inspector/current/bin/python /opt/guest/{name}")

    def plug_in_supply(self):
        self._monitor.sendall(b"device_add usb-serial,chardev=supply,serial=supply\n")

    def read_health_lines(self):
        return (self._log_directory / "health.jsonl").read_text().split("\n")[:-1]

    def wait_for_health(self, condition, start_index=None):
        """Return the first health message that meets `condition`, from now or from `start_index`."""
        start_index = len(self.read_health_lines()) if start_index is None else start_index
        return self.wait_until(
            lambda: next(filter(condition, map(json.loads, self.read_health_lines()[start_index:])), None)
        )

    def wait_until(self, condition, poll_period_s=0.2):
        deadline_s = time.monotonic() + TIMEOUT_S
        while not (result := condition()):
            assert time.monotonic() < deadline_s, f"timed out; see the logs in {self._log_directory}"
            time.sleep(poll_period_s)
        return result
