"""Classifies and sizes the flaw under the film, from one frame or from the several frames of a look."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from inspector.optic import finder, quality
from inspector.optic.finder import Finder, FinderDetection
from inspector.optic.preprocessing import (
    ContrastImage,
    Frame,
    Preparation,
    compute_brightness,
    compute_contrast,
    resample_to_fine_scale,
    select_energised_frames,
)
from inspector_models.bundle import FINDER_DIRECTORY, Bundle
from inspector_models.coordinates import compute_line_difference_deg
from inspector_models.errors import InputError
from inspector_models.field_of_view import require_field_of_view
from inspector_models.rig import Plate
from inspector_models.tensor_layouts import OPTIC_LOG_DEPTH, OPTIC_LOG_LENGTH, OPTIC_POSE_OFFSET, SLOT_SHAPES

# Half width of the 80 % interval, in spreads. It is ln 5 for a Laplace distribution. The factor 1.4 corrects
# the network's overconfidence on slots unlike its training data.
SPREADS_80_PERCENT = 1.4 * math.log(5)
# Converts the estimate for a crop that is rotated by 180 degrees back to the original crop's axes.
REVERSED_CROP_SIGNS = (-1, -1, 1, 1, 1)
# If no gap between the tested field directions is wider, one of them crosses any crack at 40 degrees or more.
MAX_DIRECTION_GAP_DEG = 100.0
PERPENDICULAR_TOLERANCE_DEG = 25.0


@dataclass(frozen=True)
class ShapeClassification:
    """A classifier's result. Angles are in head axes, from 0 to 180 degrees."""

    shape: str  # a flaw shape or custom class, "none" for sound steel, or "unknown" if it cannot be assessed
    probabilities: dict[str, float] | None = None  # of each shape and of "none"; None if the shape is unknown
    length_mm: float | None = None
    depth_mm: float | None = None  # a slot's maximum; a hole's leakage hardly depends on its depth
    angle_deg: float | None = None  # of a slot's length
    # The flaw's centre relative to the image centre. An unknown shape has one if leakage was detected.
    offset_mm: tuple[float, float] | None = None
    depth_interval_mm: tuple[float, float] | None = None
    profile: tuple[float, ...] | None = None  # fractions of `depth_mm`, equally spaced along `angle_deg`
    directions_deg: tuple[float, ...] = ()  # the known field directions of the usable frames
    next_direction_deg: float | None = None

    def orient_profile(self, angle_deg: float) -> ShapeClassification:
        """Return a copy at `angle_deg` modulo 180, given that the profile runs along `angle_deg`."""
        profile = self.profile[::-1] if self.profile and angle_deg % 360 >= 180 else self.profile
        return replace(self, angle_deg=angle_deg % 180, profile=profile)

    def add_tested_directions(self, directions_deg: Iterable[float]) -> ShapeClassification:
        """Return a copy that lists the field directions `directions_deg` and recommends the next one."""
        tested_deg = sorted({direction_deg % 180 for direction_deg in directions_deg})
        next_deg = choose_next_direction_deg(tested_deg, self.angle_deg) if tested_deg else None
        return replace(self, directions_deg=tuple(tested_deg), next_direction_deg=next_deg)


UNKNOWN_CLASSIFICATION = ShapeClassification("unknown")


def choose_next_direction_deg(tested_deg: Sequence[float], slot_angle_deg: float | None) -> float | None:
    """Return the most informative field direction, from 0 to 180, or None if `tested_deg` is sufficient.

    A field along a crack does not show it. The first choice is perpendicular to `slot_angle_deg`, if a slot
    was found, and the second bisects the widest gap between the tested directions.
    """
    if slot_angle_deg is not None:
        perpendicular_deg = (slot_angle_deg + 90) % 180
        if all(
            abs(compute_line_difference_deg(perpendicular_deg, direction_deg)) > PERPENDICULAR_TOLERANCE_DEG
            for direction_deg in tested_deg
        ):
            return perpendicular_deg
    starts_deg = np.sort(np.mod(tested_deg, 180))
    gaps_deg = np.diff(starts_deg, append=starts_deg[0] + 180)
    widest_index = gaps_deg.argmax()
    if gaps_deg[widest_index] <= MAX_DIRECTION_GAP_DEG:
        return None
    return float(starts_deg[widest_index] + gaps_deg[widest_index] / 2) % 180


class ShapeClassifier:
    """Runs the finder and the shaper in `bundle`. `plate` is the inspected steel, by default the rig's."""

    def __init__(self, bundle: Bundle, plate: Plate | None = None) -> None:
        self._bundle = bundle
        self._plate = plate or bundle.rig
        self._preparation = bundle.parse_preparation(Preparation)
        self._finder = Finder(bundle.load_submodel(FINDER_DIRECTORY))

    def classify(self, frames: Sequence[Frame], um_per_px: float) -> ShapeClassification:
        """Classify `frames` of one camera position, with pixels of `um_per_px`.

        The shape is "none" only if every energised frame is usable and one has enough current.
        """
        _require_valid_frames(frames, um_per_px)
        if not quality.has_usable_scale(frames[0].pixels, um_per_px, self._preparation):
            return UNKNOWN_CLASSIFICATION
        images = self._compute_usable_images(frames, um_per_px)
        if not images:
            return UNKNOWN_CLASSIFICATION
        classification = self._classify_images(images)
        # An unusable frame may be the only one whose field crossed the crack.
        if classification.shape == "none" and len(images) < len(select_energised_frames(frames)):
            return UNKNOWN_CLASSIFICATION
        min_current_a = self._preparation.least_current_a
        strong_images = [
            image for image in images if image.current_a is None or abs(image.current_a) >= min_current_a
        ]
        if classification.shape == "none" and not strong_images:
            return UNKNOWN_CLASSIFICATION
        tested_images = strong_images if classification.shape == "none" else images
        return classification.add_tested_directions(
            image.direction_deg for image in tested_images if image.direction_deg is not None
        )

    def _compute_usable_images(self, frames: Sequence[Frame], um_per_px: float) -> list[ContrastImage]:
        preparation = self._preparation
        usable = []
        for frame in frames:
            fine_image = resample_to_fine_scale(frame.pixels, um_per_px)
            if quality.is_exposed(frame.pixels) and quality.is_sharp(fine_image, preparation):
                usable.append((frame, compute_brightness(fine_image, preparation)))
        references = [brightness for frame, brightness in usable if frame.current_a == 0]
        yoke_off = np.mean(references, axis=0) if references else None
        images = [
            ContrastImage(
                compute_contrast(brightness, yoke_off, preparation),
                bool(references),
                frame.direction_deg,
                frame.current_a,
            )
            for frame, brightness in usable
            if frame.current_a != 0
        ]
        return [
            image
            for image in images
            if quality.compute_roughness(image.contrast) <= preparation.greatest_roughness
        ]

    def _classify_images(self, images: list[ContrastImage]) -> ShapeClassification:
        class_index, detection = self._finder.find_flaw(images)
        offset_mm = (detection.pose.x_mm, detection.pose.y_mm)
        match class_index:
            case finder.SLOT:
                return self._classify_slot(images, detection)
            case finder.HOLE:
                return ShapeClassification(
                    "hole", _combine_probabilities(detection), detection.length_mm, offset_mm=offset_mm
                )
            case finder.NONE:
                return ShapeClassification("none", _combine_probabilities(detection))
            case finder.ASIDE:
                return ShapeClassification("unknown", offset_mm=offset_mm)
        return UNKNOWN_CLASSIFICATION

    def _classify_slot(self, images: list[ContrastImage], detection: FinderDetection) -> ShapeClassification:
        shaper_inputs = [
            image.build_shaper_input(detection.pose, detection.length_mm, self._plate, self._preparation)
            for image in images
        ]
        crops, conditions = (np.array(column, np.float32) for column in zip(*shaper_inputs, strict=True))
        # Averaging with the crops rotated by 180 degrees cancels the network's bias.
        inputs = {"crops": np.stack([crops, crops[:, ::-1, ::-1]]), "conditions": np.stack([conditions] * 2)}
        log_p, estimates, spreads, profiles = self._bundle.run(
            ["log_p", "estimate", "spreads", "profile"], inputs
        )
        estimate = (estimates[0] + estimates[1] * REVERSED_CROP_SIGNS) / 2
        profile = (profiles[0] + profiles[1, ::-1]) / 2
        pose = detection.pose.apply_offset(*estimate[OPTIC_POSE_OFFSET].tolist())
        shape_weights = np.exp(log_p).mean(axis=0).tolist()
        depth_mm = math.exp(estimate[OPTIC_LOG_DEPTH])
        depth_factor = math.exp(SPREADS_80_PERCENT * spreads[:, OPTIC_LOG_DEPTH].mean())
        return ShapeClassification(
            SLOT_SHAPES[int(np.argmax(shape_weights))],
            _combine_probabilities(detection, shape_weights),
            length_mm=math.exp(estimate[OPTIC_LOG_LENGTH]),
            depth_mm=depth_mm,
            offset_mm=(pose.x_mm, pose.y_mm),
            depth_interval_mm=(depth_mm / depth_factor, depth_mm * depth_factor),
            profile=tuple(profile.tolist()),
        ).orient_profile(pose.angle_deg)


def _combine_probabilities(
    detection: FinderDetection, shape_weights: Sequence[float] = (1,) * len(SLOT_SHAPES)
) -> dict[str, float]:
    """Divide the finder's slot probability among the slot shapes in proportion to `shape_weights`."""
    p = detection.p.tolist()
    weights: dict[str, float] = {
        shape: p[finder.SLOT] * shape_weight / sum(shape_weights)
        for shape, shape_weight in zip(SLOT_SHAPES, shape_weights, strict=True)
    }
    weights |= {"hole": p[finder.HOLE], "none": p[finder.NONE]}
    return {name: weight / sum(weights.values()) for name, weight in weights.items()}


def _require_valid_frames(frames: Sequence[Frame], um_per_px: float) -> None:
    if not (math.isfinite(um_per_px) and um_per_px > 0):
        raise InputError(
            "um_per_px is out of range", code="invalid_value", expected="a number above 0", actual=um_per_px
        )
    require_field_of_view(select_energised_frames(frames)[0].pixels.shape, um_per_px)
    for frame in frames:
        if frame.pixels.ndim != 2:
            raise InputError(
                "a frame must be a single grayscale image",
                code="invalid_image",
                expected="2 dimensions",
                actual=frame.pixels.ndim,
            )
    sizes = sorted({f"{frame.pixels.shape[1]} x {frame.pixels.shape[0]}" for frame in frames})
    if len(sizes) > 1:
        raise InputError(
            "the frames differ in size",
            code="invalid_image",
            expected="one size",
            actual=f"{' and '.join(sizes)} pixels",
        )
