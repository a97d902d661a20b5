"""Detects and locates a flaw under the film, by running the finder network on the candidate poses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from inspector.optic.matched_filter import find_candidates
from inspector.optic.preprocessing import ContrastImage, CropPose, Preparation
from inspector_models.arrays import Floats
from inspector_models.bundle import Bundle
from inspector_models.tensor_layouts import FINDER_CLASSES, OPTIC_LOG_LENGTH, OPTIC_POSE_OFFSET

SLOT, HOLE, NONE, ASIDE, UNKNOWN = range(len(FINDER_CLASSES))
# Flaws are far rarer in the field than in the training data, and every film has dust.
PRIOR_WEIGHTS = np.array([1, 1, 5, 1, 1])
MIN_P_TO_REFINE, CERTAIN_SLOT_P = 0.02, 0.995


@dataclass(frozen=True, eq=False)
class FinderDetection:
    """The finder's output for one candidate: its corrected pose, its length and its class probabilities."""

    pose: CropPose
    length_mm: float
    p: Floats  # of each of FINDER_CLASSES

    @property
    def p_leakage(self) -> float:
        """The probability of any flux leakage in the crop, centred or not."""
        return float(self.p[[SLOT, HOLE, ASIDE]].sum())


class Finder:
    """Runs the finder network in `bundle`. Each method takes contrast images of one camera position."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._preparation = bundle.parse_preparation(Preparation)

    def find_flaw(self, images: Sequence[ContrastImage]) -> tuple[int, FinderDetection]:
        """Return the index in FINDER_CLASSES for the whole of `images`, and the detection that decided it."""
        detections = self.evaluate_poses(images, find_candidates(images))
        if np.mean([detection.p[UNKNOWN] for detection in detections]) > 0.5:
            return UNKNOWN, detections[0]
        best_by_class = {}
        for class_index in (SLOT, HOLE):
            best_index = int(np.argmax([detection.p[class_index] for detection in detections]))
            if detections[best_index].p[class_index] > MIN_P_TO_REFINE:
                detections[best_index] = self.refine_detection(images, detections[best_index])
            best_by_class[class_index] = (detections[best_index].p[class_index], detections[best_index])
            # A slot is more severe than a hole, so a certain one ends the search. An uncertain one may be a
            # hole and a dust particle that resemble a slot's two ends.
            if detections[best_index].p[SLOT] > CERTAIN_SLOT_P:
                break
        class_index = max(best_by_class, key=lambda index: best_by_class[index][0])
        if best_by_class[class_index][0] > 0.5:
            return class_index, best_by_class[class_index][1]
        # Leakage that is centred in no crop, such as that of a crack longer than the image, is not sound.
        strongest = max(detections, key=lambda detection: detection.p_leakage)
        return ASIDE if strongest.p_leakage > 0.5 else NONE, strongest

    def refine_detection(self, images: Sequence[ContrastImage], initial: FinderDetection) -> FinderDetection:
        """Evaluate `images` again at the corrected pose of `initial`.

        The result is the mean of two crops that are 180 degrees apart, which cancels the network's bias.
        """
        forward, reverse = self.evaluate_poses(images, [initial.pose, initial.pose.apply_offset(0, 0, 180)])
        midpoint = forward.pose.apply_offset(
            *(np.array(forward.pose.compute_offset_to(reverse.pose)) / 2).tolist()
        )
        return FinderDetection(
            midpoint, (forward.length_mm + reverse.length_mm) / 2, (forward.p + reverse.p) / 2
        )

    def evaluate_poses(
        self, images: Sequence[ContrastImage], poses: Sequence[CropPose]
    ) -> list[FinderDetection]:
        """Return one detection for each of `poses`, combined over all `images`."""
        inputs = [image.build_finder_input(pose, self._preparation) for pose in poses for image in images]
        crops, conditions = (np.array(column, np.float32) for column in zip(*inputs, strict=True))
        outputs = self._bundle.run(
            ["log_p", "estimate", "spreads"], {"crops": crops, "conditions": conditions}
        )
        log_p, estimates, spreads = (output.reshape(len(poses), len(images), -1) for output in outputs)
        # A crack is invisible in a field along it, so only the images least like sound steel are averaged.
        top_indices = np.argsort(log_p[..., NONE], axis=1)[:, : 2 if len(images) > 2 else 1]
        p = np.exp(np.take_along_axis(log_p, top_indices[..., None], axis=1).mean(axis=1, dtype=float))
        p *= PRIOR_WEIGHTS
        p /= p.sum(axis=1, keepdims=True)
        weights = (1.001 - np.exp(log_p[..., NONE, None])) / spreads**2
        mean_estimates = np.average(estimates, axis=1, weights=weights)
        return [
            FinderDetection(
                pose.apply_offset(*estimate[OPTIC_POSE_OFFSET].tolist()),
                float(np.exp(estimate[OPTIC_LOG_LENGTH])),
                pose_p,
            )
            for pose, estimate, pose_p in zip(poses, mean_estimates, p, strict=True)
        ]
