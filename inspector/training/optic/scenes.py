"""The specimens that the magneto-optic model is trained on, and their frames under a simulated camera."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from inspector.optic.preprocessing import (
    ContrastImage,
    CropPose,
    Preparation,
    compute_brightness,
    compute_contrast,
    resample_to_fine_scale,
)
from inspector.training.cache import load_or_compute
from inspector_models.arrays import Floats, Ints
from inspector_models.flaw import Flaw, FlawShape
from inspector_models.physics.optic.response import OpticResponse
from inspector_models.physics.optic.simulator import PositionedResponse, SimulatedCamera
from inspector_models.rig import OpticRig, load_reference_rig
from inspector_models.solver.optic import solve_optic_response
from inspector_models.tensor_layouts import SHAPES

# Holes vary less than slots do, so half as many of them are solved.
SHAPE_CYCLE = (*SHAPES, *(shape for shape in SHAPES if shape != "hole"))
MAX_DEPTH_FRACTION = 0.92  # of the wall thickness
TRIAL_SEED = 77

PREPARATION = Preparation()
FIELD_OF_VIEW_UM = 13_520
TRAINING_UM_PER_PX = 40.0  # preprocessing resamples to this, so a quarter of the pixels loses nothing
LIFTOFF_FACTOR_RANGE = (0.6, 2.0)  # relative to the rig's film lift-off
MAX_REMANENT_CURRENT_A = 0.02  # the yoke current whose leakage equals the remanence of an earlier look

YokeSetting = tuple[float, float]  # direction_deg, current_a


@dataclass(frozen=True)
class Specimen:
    """A flaw in a plate. `rig` has this specimen's plate thickness and permeability."""

    flaw: Flaw
    rig: OpticRig

    def load_response(self, cache_directory: Path) -> OpticResponse:
        """Return the flaw's leakage field, solving it unless it is in `cache_directory`."""
        return load_or_compute(cache_directory, solve_optic_response, self.flaw, self.rig)


@dataclass(frozen=True)
class Scene:
    """A scaled specimen under a camera with its own random film, lamp and dirt."""

    flaw: Flaw
    response: OpticResponse
    camera: SimulatedCamera

    def place_flaw(self, pose: CropPose) -> PositionedResponse:
        """Return the flaw at `pose`, in the form that the camera renders."""
        return self.response, pose.x_mm, pose.y_mm, pose.angle_deg

    def render_brightness(self, pose: CropPose | None, direction_deg: float, current_a: float) -> Floats:
        """Return the brightness image of the flaw at `pose`, or of sound steel if `pose` is None."""
        flaws = [self.place_flaw(pose)] if pose else []
        return convert_to_brightness(
            self.camera.render(flaws, direction_deg, current_a), self.camera.um_per_px
        )

    def render_yoke_off(self, pose: CropPose | None, rng: np.random.Generator) -> Floats:
        """Like `render_brightness`, but with the yoke off. A third of these images show some remanence."""
        remanent_current_a = MAX_REMANENT_CURRENT_A * max(0, rng.uniform(-2, 1))
        return self.render_brightness(pose, rng.uniform(0, 360), remanent_current_a)


def draw_specimen(rig: OpticRig, index: int) -> Specimen:
    """Return a random training specimen for `rig`. `index` is the seed, and also selects the shape."""
    rng = np.random.default_rng(index)
    thickness_mm, mu_r = _draw_plate(rig, rng)
    max_depth_mm = min(3.5, MAX_DEPTH_FRACTION * thickness_mm)
    depth_mm = round(rng.uniform(min(0.7, max_depth_mm / 2), max_depth_mm), 2)
    flaw = _draw_flaw(SHAPE_CYCLE[index % len(SHAPE_CYCLE)], depth_mm, rng)
    return Specimen(flaw, rig.model_copy(update={"plate_thickness_mm": thickness_mm, "plate_mu_r": mu_r}))


def draw_trial_specimen(rig: OpticRig, index: int) -> Specimen:
    """Return a held-out specimen in the plate of `rig`. `index` is the seed, and selects the shape."""
    rng = np.random.default_rng([TRIAL_SEED, index])
    max_depth_mm = min(3.5, MAX_DEPTH_FRACTION * rig.plate_thickness_mm)
    depth_mm = round(rng.uniform(min(0.8, max_depth_mm / 2), max_depth_mm), 2)
    return Specimen(_draw_flaw(SHAPES[index % len(SHAPES)], depth_mm, rng), rig)


def draw_scene(
    specimen: Specimen, response: OpticResponse, um_per_px: float, scale: float, rng: np.random.Generator
) -> Scene:
    """Put `specimen` and its `response`, enlarged by `scale`, under a random camera with `um_per_px`."""
    rig, flaw = specimen.rig, specimen.flaw
    rig_variation = {
        "film_liftoff_mm": max(
            rig.film_liftoff_mm * rng.uniform(*LIFTOFF_FACTOR_RANGE), response.height_mm * scale
        ),
        "film_saturation_mt": rig.film_saturation_mt * float(rng.lognormal(0, 0.07)),
        "yoke_a_per_m_per_a": rig.yoke_a_per_m_per_a * float(rng.lognormal(0, 0.03)),
    }
    size_px = round(FIELD_OF_VIEW_UM / um_per_px)
    camera = SimulatedCamera(
        rig.model_copy(update=rig_variation), int(rng.integers(2**62)), (size_px, size_px), um_per_px
    )
    sizes_mm = {name: scale * getattr(flaw, name) for name in ("length_mm", "width_mm", "depth_mm")}
    return Scene(replace(flaw, **sizes_mm), response.scale_lengths(scale), camera)


def draw_training_scene(specimen: Specimen, response: OpticResponse, rng: np.random.Generator) -> Scene:
    """Like `draw_scene`, at the training resolution and with a random scale within a factor of 1.15."""
    return draw_scene(specimen, response, TRAINING_UM_PER_PX, 1.15 ** rng.uniform(-1, 1), rng)


def draw_pose(max_offset_mm: float, rng: np.random.Generator) -> CropPose:
    """Return a pose at any angle, within `max_offset_mm` of the image centre along each axis."""
    x_mm, y_mm = rng.uniform(-max_offset_mm, max_offset_mm, 2).tolist()
    return CropPose(x_mm, y_mm, rng.uniform(0, 360))


def draw_training_pose(rng: np.random.Generator) -> CropPose:
    """Return a random pose that is usually near the image centre, and occasionally up to 4 mm from it."""
    return draw_pose(2.2 if rng.random() < 0.88 else 4.0, rng)


def convert_to_brightness(pixels: Ints, um_per_px: float) -> Floats:
    """Return the brightness image of the raw `pixels`, computed as for a real frame with `um_per_px`."""
    return compute_brightness(resample_to_fine_scale(pixels, um_per_px), PREPARATION)


def build_contrast_image(
    yoke_on: Floats, yoke_off: Floats | None, setting: YokeSetting | None
) -> ContrastImage:
    """Return the contrast of the brightness image `yoke_on`, normalized by `yoke_off` if that is given.

    `setting` is None for a frame whose yoke direction and current were not recorded.
    """
    direction_deg, current_a = setting or (None, None)
    return ContrastImage(
        compute_contrast(yoke_on, yoke_off, PREPARATION), yoke_off is not None, direction_deg, current_a
    )


def _draw_plate(rig: OpticRig, rng: np.random.Generator) -> tuple[float, float]:
    """Return the thickness and permeability of the rig's plate, the ring's thin plate, or a random one."""
    ring_rig = load_reference_rig().ring
    plates = [
        (rig.plate_thickness_mm, rig.plate_mu_r),
        (ring_rig.plate_thickness_mm, ring_rig.plate_mu_r),
        (round(rng.uniform(2, 10), 1), round(120 * (1000 / 120) ** rng.random())),
    ]
    return plates[rng.choice(len(plates), p=[0.35, 0.25, 0.4])]


def _draw_flaw(shape: FlawShape, depth_mm: float, rng: np.random.Generator) -> Flaw:
    if shape == "hole":
        diameter_mm = round(rng.uniform(0.4, 1.0), 2)
        return Flaw(shape, diameter_mm, diameter_mm, depth_mm)
    length_mm = round(rng.uniform(4, 9), 2)
    return Flaw(
        shape,
        length_mm,
        width_mm=round(rng.uniform(0.2, 0.7), 2),
        depth_mm=depth_mm,
        break_fraction=round(rng.uniform(0.25, 0.75), 2),
        shallow_fraction=round(rng.uniform(0.2, 0.6), 2),
        # A circular segment that is deeper than its radius would be undercut.
        elliptical=bool(rng.random() < 0.45 or depth_mm > length_mm / 2),
    )
