"""The ring paper's dataset: one slot at four depths and five angles, scanned over 29 x 10 mm.

A case is the reading at one head position, with its labels. The tasks are `detect`, `angle` and `depth`.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

from inspector_models.arrays import Bools, Floats, Ints
from inspector_models.flaw import Flaw
from inspector_models.physics.ring.response import FlawResponse, HeadResponse
from inspector_models.physics.ring.simulator import RingSimulator
from inspector_models.rig import SENSOR_COUNT, RingRig
from inspector_models.tensor_layouts import ANGLE_STEP_DEG

SLOT_LENGTH_MM, SLOT_WIDTH_MM = 5.0, 0.2
ANGLES_DEG = (0.0, 22.5, 45.0, 67.5, 90.0)
ALONG_TRACK_MM = np.arange(-14.0, 15.0)
SOUND_SCAN_COUNT = 4  # the paper's depth of 0 mm; four scans bring the total to its "nearly 3,500" cases
NOISE_UT = 0.12
HELD_OUT_FRACTION = 0.15
NO_SLOT = -1

# Each label field has the name of the task that predicts it.
CASE_DTYPE = np.dtype(
    [
        ("scan", "i8"),
        ("cell", "i8", 2),  # the step index along the track, and the track index
        ("head_mm", "f8", 2),  # relative to the slot's centre
        ("detect", "i8"),  # 1 if the slot's centre lies within the ring
        ("angle", "i8"),  # the class of the scan's slot, or NO_SLOT
        ("depth", "i8"),  # the class of the scan's slot, or NO_SLOT
        ("field_ut", "f8", (SENSOR_COUNT, 3)),
    ]
)
Cases = NDArray[np.void]


def make_slot(rig: RingRig, depth_fraction: float) -> Flaw:
    """Return the paper's slot, with a depth of `depth_fraction` of the wall thickness of `rig`."""
    return Flaw("rectangle", SLOT_LENGTH_MM, SLOT_WIDTH_MM, depth_fraction * rig.plate_thickness_mm)


def compute_track_offsets_mm(rig: RingRig) -> Floats:
    """Return the paper's five cross-track offsets: level with sensors 1, 2 and 3 of `rig`, and midway."""
    sensor_offsets_mm = rig.sensor_radius_mm * np.sin(np.radians([0, 45, 90]))
    return np.interp([0, 0.5, 1, 1.5, 2], [0, 1, 2], sensor_offsets_mm)


def make_raster(along_mm: Floats, across_mm: Floats) -> Cases:
    """Return cases on the grid `along_mm` x `across_mm`, track by track, with only their positions set."""
    track_indices, step_indices = np.divmod(np.arange(len(across_mm) * len(along_mm)), len(along_mm))
    positions = np.zeros(len(step_indices), CASE_DTYPE)
    positions["cell"] = np.column_stack([step_indices, track_indices])
    positions["head_mm"] = np.column_stack([along_mm[step_indices], across_mm[track_indices]])
    return positions


class PaperPlate:
    """Simulates the nominal `head` over the rig's steel, with any one of the solved slots in `responses`.

    A slot's depth class is its index in `responses`. `baseline_ut` is the field over sound steel.
    """

    def __init__(self, head: HeadResponse, responses: Sequence[FlawResponse]) -> None:
        self.head = head
        self.rig = head.rig
        self.depths_mm = [response.flaw.depth_mm for response in responses]
        self._responses = responses
        self._simulator = RingSimulator(head, self.rig.plate_mu_r, liftoff_mm=0.0)
        nominal_state = (np.zeros(1), np.zeros((1, 2)), np.ones(1), np.zeros((1, 3)))
        self.baseline_ut: Floats = self._simulator.compute_background_ut(*nominal_state)[0]

    def scan_slot(self, positions: Cases, depth_class: int, angle_deg: float) -> Cases:
        """Return labelled, noise-free cases at `positions` around the slot `depth_class` at `angle_deg`."""
        poses = np.column_stack([positions["head_mm"], np.zeros(len(positions))])
        signal_ut = self._simulator.compute_flaw_field_ut(
            self._responses[depth_class], 0, 0, angle_deg, poses, np.zeros(3)
        )
        cases = positions.copy()
        cases["detect"] = np.linalg.norm(positions["head_mm"], axis=1) <= self.rig.sensor_radius_mm
        cases["angle"], cases["depth"] = round(angle_deg / ANGLE_STEP_DEG), depth_class
        cases["field_ut"] = self.baseline_ut + signal_ut
        return cases

    def scan_sound_steel(self, positions: Cases) -> Cases:
        """Return labelled, noise-free cases at `positions` on a plate without a slot."""
        cases = positions.copy()
        cases["detect"], cases["angle"], cases["depth"] = 0, NO_SLOT, NO_SLOT
        cases["field_ut"] = self.baseline_ut
        return cases

    def list_slots(self, angles_deg: Sequence[float] = ANGLES_DEG) -> list[tuple[int, float]]:
        """Return every combination of a depth class with one of `angles_deg`."""
        return list(product(range(len(self.depths_mm)), angles_deg))


def combine_with_noise(scans: Sequence[Cases], rng: np.random.Generator) -> Cases:
    """Concatenate `scans`, set each case's scan index, and add white sensor noise drawn from `rng`."""
    cases = np.concatenate(scans)
    cases["scan"] = np.repeat(np.arange(len(scans)), [len(scan) for scan in scans])
    cases["field_ut"] += rng.normal(0, NOISE_UT, cases["field_ut"].shape)
    return cases


def simulate_paper_dataset(plate: PaperPlate) -> Cases:
    """Return the paper's cases: each slot of `plate` at each angle, followed by the sound scans."""
    positions = make_raster(ALONG_TRACK_MM, compute_track_offsets_mm(plate.rig))
    scans = [
        plate.scan_slot(positions, depth_class, angle_deg) for depth_class, angle_deg in plate.list_slots()
    ]
    return combine_with_noise(
        scans + [plate.scan_sound_steel(positions)] * SOUND_SCAN_COUNT, np.random.default_rng(1)
    )


def simulate_unseen_scans(plate: PaperPlate) -> Cases:
    """Return scans of the slots of `plate` on a 1 mm raster offset from the paper's grid, with new noise."""
    rng = np.random.default_rng(2)
    across_mm = np.arange(0, plate.rig.sensor_radius_mm)
    scans = []
    for depth_class, angle_deg in plate.list_slots():
        positions = make_raster(ALONG_TRACK_MM + rng.uniform(-0.5, 0.5), across_mm + rng.uniform(0, 1))
        scans.append(plate.scan_slot(positions, depth_class, angle_deg))
    return combine_with_noise(scans, rng)


def compute_task_mask(task: str, cases: Cases) -> Bools:
    """Return which `cases` `task` applies to: all for detection, and only defects for angle and depth."""
    mask: Bools = np.full(len(cases), True) if task == "detect" else cases["detect"] == 1
    return mask


def split_rows(labels: Ints, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Return the training and the held-out row indices, split 85:15 within each class in `labels`."""
    is_held_out = np.full(len(labels), False)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        is_held_out[rng.choice(rows, round(HELD_OUT_FRACTION * len(rows)), replace=False)] = True
    return np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)
