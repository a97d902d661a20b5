"""The installed package under its shipped unit, with Debian's kernel and systemd.

A boot is slow, so these tests share one, and each starts in the state that the previous one left.
"""

import json
import re

import pytest

UNIT = "magnetic-inspector"
HOME, STATE, CONFIG = f"/opt/{UNIT}", f"/var/lib/{UNIT}", f"/etc/{UNIT}/robot.toml"
PROCESSES = f"$(cat /sys/fs/cgroup/system.slice/{UNIT}.service/cgroup.procs)"
MAIN = f"$(systemctl show --value -p MainPID {UNIT})"


def get_unit_property(guest, name):
    return guest.run_command(f"systemctl show --value -p {name} {UNIT}")


def wait_until_ready(guest):
    guest.wait_until(lambda: get_unit_property(guest, "SubState") == "running", poll_period_s=3)


def wait_for_coil(guest, supply, on):
    if on:
        wait_until_ready(guest)
    guest.wait_until(lambda: supply.output_on == on, poll_period_s=0.02)


def wait_for_device(guest, name, state, detail=""):
    def has_state(health):
        device = health["devices"][name]
        return device["state"] == state and detail in (device["detail"] or "")

    guest.wait_for_health(has_state)


def freeze_service(guest):
    guest.run_command(f"kill -STOP {PROCESSES}")


def get_current_release(guest):
    return guest.run_command(f"readlink {HOME}/current")


def hash_retained_files(guest):
    """The configuration and the jobs that have ended."""
    jobs = f"$(ls {STATE}/jobs/2*/job.sqlite | grep -v $(cat {STATE}/jobs/latest))"
    sums = guest.run_command(f"sha256sum {CONFIG} {jobs}")
    assert "job.sqlite" in sums
    return sums


@pytest.fixture
def guards_only(guest):
    """Removes ExecStopPost=, so that only a guard can switch the coil off."""
    directory = f"/run/systemd/system/{UNIT}.service.d"
    guest.run_command(f"mkdir {directory} && printf '[Service]\\nExecStopPost=\\n' > {directory}/test.conf")
    guest.run_command("systemctl daemon-reload")
    yield
    guest.run_command(f"rm -r {directory} && systemctl daemon-reload")


def test_it_gets_ready_at_boot_with_the_configuration_from_before_an_upgrade(guest):
    wait_until_ready(guest)
    assert get_unit_property(guest, "NRestarts") == "0"
    guest.run_command(f"cmp {CONFIG} /opt/guest/camera.toml")
    assert len(guest.run_command(f"ls -d {HOME}/*Z").split()) == 2


def test_every_process_is_unprivileged(guest):
    uid = guest.run_command(f"id -u {UNIT}")
    assert uid != "0"
    for pid in guest.run_command(f"echo {PROCESSES}").split():
        status = dict(
            line.split(":", 1) for line in guest.run_command(f"cat /proc/{pid}/status").splitlines()
        )
        assert set(status["Uid"].split()) == {uid}
        assert (int(status["CapBnd"], 16), int(status["NoNewPrivs"]), int(status["Seccomp"])) == (0, 1, 2)


def test_the_exposure_is_2_5_at_most(guest):
    report = guest.run_command(f"systemd-analyze security {UNIT}")
    assert float(re.search(r"Overall exposure level for \S+ ([\d.]+)", report)[1]) <= 2.5


def test_a_supply_that_is_plugged_in_later_is_reached_and_switched_off(guest, supply):
    wait_for_device(guest, "yoke", "failed", "expected a serial port")
    supply.output_on = True
    guest.plug_in_supply()
    guest.wait_for_health(lambda health: health["yoke"] == "off")
    assert not supply.output_on
    assert "ID_MM_DEVICE_IGNORE=1" in guest.run_command("udevadm info /dev/ttyUSB0")


def test_the_kernel_knows_every_kind_of_device_that_the_unit_allows(guest):
    device_classes = set(re.findall(r"char-(\S+)", get_unit_property(guest, "DeviceAllow"))) - {"rtc"}
    assert "ttyACM" in device_classes
    assert device_classes <= set(guest.run_command("cat /proc/devices").split())


def test_the_service_gets_frames_from_vivid(guest):
    wait_for_device(guest, "camera", "ok")


def test_camera_driver_reads_vivid_and_refuses_unsupported_settings(guest):
    result = json.loads(guest.run_script("vivid.py").splitlines()[-1])
    assert result["shape"] == [180, 320]
    # vivid stamps a frame with the end of its 0.2 s, which may be yet to come.
    requested_ns, captured_ns, returned_ns = result["times_ns"]
    assert requested_ns < captured_ns < returned_ns + 200_000_000
    # From white through the colours to black, each bar is darker than the last.
    assert result["bars"] == sorted(set(result["bars"]), reverse=True)
    assert "expected manual exposure" in result["exposure"]
    assert "expected 676x676" in result["size"]


def test_clock_step_is_reported(guest):
    start_index = len(guest.read_health_lines())
    guest.run_command("date -s '+1 hour'")
    guest.wait_for_health(
        lambda health: "the wall clock stepped by +3600 s" in health["warnings"], start_index
    )


def test_full_disk_is_reported_and_job_is_saved_once_space_is_free(guest):
    assert "No space left" in guest.run_command(
        f"dd if=/dev/zero of={STATE}/filler bs=1k conv=fsync", status=1
    )
    job = guest.run_script("start_job.py")
    wait_for_device(guest, "storage", "failed", "is the disk full?")
    guest.run_command(f"rm {STATE}/filler")
    wait_for_device(guest, "storage", "ok")
    guest.run_command(f"test -s {STATE}/jobs/{job}/job.sqlite")


def test_i2c_layer_works_on_a_kernel_adapter(guest):
    wait_for_device(guest, "ring", "failed", "expected 0x01 to read back, got 0x00")
    result = json.loads(guest.run_script("stub.py"))
    assert result["field_ut"] == pytest.approx([100, -200, 50])
    assert "multiplexer at 0x71: expected an answer" in result["absent"]
    # The stub's registers never change, which is how a stuck sensor looks.
    stuck = "sensor 8 (channel 7): expected a new reading"
    guest.wait_for_health(lambda health: stuck in (health["devices"]["ring"]["detail"] or ""))


def test_watchdog_has_not_restarted_the_service(guest):
    assert (get_unit_property(guest, "SubState"), get_unit_property(guest, "NRestarts")) == ("running", "0")


def test_release_that_does_not_start_is_rolled_back(guest):
    before = get_current_release(guest)
    guest.run_command(f"cp /opt/guest/coil.toml {CONFIG}")
    guest.run_command(f"cp -al {before} {HOME}/broken && ln -sf /bin/false {HOME}/broken/bin/inspector")
    assert "did not start" in guest.run_command(f"{HOME}/broken/deploy/activate.sh", status=1)
    assert (get_current_release(guest), get_unit_property(guest, "SubState")) == (before, "running")


def test_the_guard_switches_off_while_the_main_process_is_frozen(guest, supply):
    wait_for_coil(guest, supply, on=True)
    main = guest.run_command(f"kill -STOP {MAIN}; echo {MAIN}")
    wait_for_coil(guest, supply, on=False)
    assert "T (stopped)" in guest.run_command(f"cat /proc/{main}/status; kill -CONT {main}")


def test_the_watchdog_wakes_the_guard_of_a_wholly_frozen_service(guest, supply, guards_only):
    wait_for_coil(guest, supply, on=True)
    invocation_id = get_unit_property(guest, "InvocationID")
    freeze_service(guest)
    assert supply.output_on
    wait_for_coil(guest, supply, on=False)
    assert get_unit_property(guest, "InvocationID") == invocation_id
    assert "Watchdog timeout" in guest.run_command(f"journalctl -u {UNIT}")


def test_systemd_lets_the_guard_switch_off_after_the_main_process_is_killed(guest, supply, guards_only):
    wait_for_coil(guest, supply, on=True)
    invocation_id = get_unit_property(guest, "InvocationID")
    guest.run_command(f"kill -KILL {MAIN}")
    wait_for_coil(guest, supply, on=False)
    assert get_unit_property(guest, "InvocationID") == invocation_id


def test_coil_off_runs_after_all_processes_are_killed_and_after_a_failed_start(guest, supply):
    wait_for_coil(guest, supply, on=True)
    freeze_service(guest)
    # No new guard can start with this configuration, so only ExecStopPost= is left to do it.
    guest.run_command(f"echo '[devices' > {CONFIG}")
    assert supply.output_on
    guest.run_command(f"kill -KILL {PROCESSES}")
    wait_for_coil(guest, supply, on=False)
    guest.wait_until(
        lambda: f"error: {CONFIG}" in guest.run_command(f"journalctl -u {UNIT} -n 20"), poll_period_s=3
    )
    supply.output_on = True
    wait_for_coil(guest, supply, on=False)
    guest.run_command(f"cp /opt/guest/coil.toml {CONFIG}")


def test_another_release_takes_over_with_the_same_data(guest, supply):
    before = hash_retained_files(guest)
    other = guest.run_command(f"ls -d {HOME}/*Z | grep -v {get_current_release(guest)}")
    guest.run_command(f"{other}/deploy/activate.sh")
    assert other in guest.run_command(f"cat /proc/{MAIN}/cmdline")
    wait_for_coil(guest, supply, on=True)
    assert hash_retained_files(guest) == before


def test_uninstalling_switches_off_and_leaves_only_the_data(guest, supply):
    before = hash_retained_files(guest)
    guest.run_command(f"cp -al {HOME} /root/spare && {HOME}/current/deploy/uninstall.sh")
    assert not supply.output_on
    assert guest.run_command("find /etc /opt /usr/local -maxdepth 4 -name '*inspector*'") == f"/etc/{UNIT}"
    assert hash_retained_files(guest) == before


def test_a_shutdown_switches_off(guest, supply):
    guest.run_command(f"mv /root/spare {HOME} && {HOME}/current/deploy/activate.sh && systemctl start {UNIT}")
    wait_for_coil(guest, supply, on=True)
    guest.run_command("systemd-run --on-active=1 systemctl poweroff")
    guest.wait_until(lambda: guest.qemu.poll() is not None)
    assert (guest.qemu.returncode, supply.output_on) == (0, False)
