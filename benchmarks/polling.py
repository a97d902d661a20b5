"""The ring's frame rate against what bus and conversion times allow, and what vibration leaves in a frame.

All on the emulated bus at 400 kHz. On the virtual clock only wire time and waits count. On the real one the
driver, smbus2 and the emulator share one core, and whatever else keeps the machine busy counts too.
"""

import math
from contextlib import closing

import numpy as np

from inspector_drivers.emulated.clock import use_virtual_clock
from inspector_drivers.emulated.ring import KERNEL_BUSES, EmulatedRing
from inspector_drivers.ring.chip_factory import create_chip
from inspector_drivers.ring.multiplexer import RingWiring
from inspector_drivers.ring.sensor_ring import SensorRing

FRAME_COUNT = 80
CLOCK_S = 1 / 400_000
# Clocks on the wire: 9 a byte, and 1 for each START and STOP. A selection, then each chip's shortest trigger
# and reading (for the MMC5983MA, its status and its data).
SELECT_CLOCKS = 20
CHIP_CLOCKS = {"mmc5983ma": (29, 39 + 93), "hmc5883l": (29, 84), "mlx90393": (39, 93)}
CASES = [
    *(("mmc5983ma", bandwidth, scheme) for scheme in ("in turn", "broadcast") for bandwidth in range(4)),
    ("mmc5983ma", 1, "kernel"),
    *(("hmc5883l", 1, scheme) for scheme in ("in turn", "broadcast", "kernel")),
    *(("mlx90393", bandwidth, "in turn") for bandwidth in range(4)),
    ("mlx90393", 1, "kernel"),
]
VIBRATION_UT = 11  # 0.01 mm of lift-off
VIBRATIONS_HZ = [2, 5, 10, 15, 20, 30, 51, 76, 101, 151, 201]


def compute_max_rate_hz(chip, bandwidth, scheme):
    """Return the highest frame rate of `chip` at `bandwidth` under the trigger `scheme`.

    Triggers come first, then readings, which cannot begin before the first conversion has ended.
    """
    trigger_s, read_s = ((SELECT_CLOCKS + clocks) * CLOCK_S for clocks in CHIP_CLOCKS[chip])
    triggers_s = trigger_s if scheme == "broadcast" else 8 * trigger_s
    conversion_s = create_chip(chip, bandwidth).spec.conversion_ns / 1e9
    return 1 / (max(triggers_s, trigger_s + conversion_s) + 8 * read_s)


def open_ring(field_ut, chip="mmc5983ma", bandwidth=1, scheme="in turn"):
    """Open the real driver on emulated chips that measure the function `field_ut`."""
    kernel_buses = KERNEL_BUSES if scheme == "kernel" else ()
    emulated = EmulatedRing(field_ut, chip, kernel_mux=bool(kernel_buses))
    for emulated_chip in emulated.chips:
        emulated_chip.gain = [1.0] * 3
    wiring = RingWiring("emulated", kernel_buses=kernel_buses, broadcast=scheme == "broadcast")
    return closing(SensorRing(wiring, create_chip(chip, bandwidth), emulated.open_bus))


def measure_rates_hz(case):
    """Return the mean and the median rate of complete frames for `case`. Load affects the median less."""
    with open_ring(lambda channel, t_ns: (30, -200, 460), *case) as ring:
        frames = [ring.read_frame() for _ in range(FRAME_COUNT)]
    periods_s = np.diff([frame.read_ns for frame in frames if not frame.faults]) / 1e9
    return 1 / periods_s.mean(), 1 / np.median(periods_s)


def measure_vibration_ut(hz):
    """Return the worst sensor's RMS error before and after alignment, and the median misalignment.

    The vibration is at `hz`, and the ring at 100 frames/s.
    """
    sampled_ut = np.zeros(8)

    def compute_true_ut(t_ns):
        return VIBRATION_UT * math.sin(2 * math.pi * hz * t_ns / 1e9)

    def sample_field_ut(channel, t_ns):
        sampled_ut[channel] = compute_true_ut(t_ns)
        return 30, -200, 460 + sampled_ut[channel]

    unaligned_ut, aligned_ut, misalignments_ut = [], [], []
    with use_virtual_clock() as clock, open_ring(sample_field_ut) as ring:
        for _ in range(300):
            due_ns = clock.now_ns + 10_000_000
            frame = ring.read_frame()
            clock.now_ns = max(clock.now_ns, due_ns)
            unaligned_ut.append(sampled_ut - compute_true_ut(frame.t_ns))
            aligned_ut.append(frame.field_ut[:, 2] - compute_true_ut(frame.t_ns))
            misalignments_ut.append(frame.misalignment_ut)
    return np.std(unaligned_ut, axis=0).max(), np.std(aligned_ut, axis=0).max(), np.median(misalignments_ut)


def main():
    """Print the frame rates and the vibration errors."""
    print("Frames/s (goal: 90 % of the ceiling)")
    print("  chip       bandwidth  scheme     ceiling    virtual  real mean  real median")
    for case in CASES:
        with use_virtual_clock():
            virtual_hz, _ = measure_rates_hz(case)
        limit_hz = compute_max_rate_hz(*case)
        columns = "".join(f"{hz:6.0f}{hz / limit_hz:5.0%}" for hz in (virtual_hz, *measure_rates_hz(case)))
        print(f"  {case[0]:10} {case[1]:9}  {case[2]:10} {limit_hz:7.0f}{columns}")
    print(
        "0.01 mm of vibration, in µT (MMC5983MA in turn; only the aligned column includes its 0.06 of noise)"
    )
    print("   Hz  unaligned  aligned  misalignment_ut")
    for hz in VIBRATIONS_HZ:
        unaligned_ut, aligned_ut, misalignment_ut = measure_vibration_ut(hz)
        print(f"  {hz:3} {unaligned_ut:10.2f} {aligned_ut:8.2f} {misalignment_ut:16.2f}")


if __name__ == "__main__":
    main()
