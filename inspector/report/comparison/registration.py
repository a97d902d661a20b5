"""Rigid registration of two sets of defect positions, each of which may contain points that the other lacks.

Congruent triangles of neighbouring points propose transforms. The proposals that best fit their local
neighbourhood are refined over the whole plate by iterative closest point (ICP).
"""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from inspector_models.arrays import Floats, Ints
from inspector_models.coordinates import rotate_vectors

INLIER_RADIUS_MM = 3.0  # the maximum distance between two jobs' positions of the same defect
POSITION_RESOLUTION_MM = 0.5  # no defect is located more accurately than this
MIN_INLIER_COUNT = 3  # any two pairs of points with equal spacing fit some rigid transform
TRIANGLE_NEIGHBOR_COUNT = 6  # the neighbours of each point that form triangles with it
MAX_TRIANGLE_COUNT = 3000
MATCHES_PER_TRIANGLE = 4
VERIFICATION_POINT_COUNT = 16  # the points near a triangle on which its proposal is scored
MAX_PROPOSAL_COUNT = 24
MAX_REFINEMENT_COUNT = 8
# A transform with at least this fraction of the best inlier count is an equally plausible alternative.
ALTERNATIVE_INLIER_FRACTION = 0.75
MAX_FALSE_MATCH_PROBABILITY = 0.01
FLANN_PARAMETERS: dict[str, bool | int | float | str] = {"algorithm": 4}  # one k-d tree, for exact search


@dataclass(frozen=True)
class RigidTransform:
    """A rotation by `rotation_deg` about the origin, followed by a translation by `translation_mm`."""

    rotation_deg: float = 0
    translation_mm: tuple[float, float] = (0, 0)

    @classmethod
    def from_point_pairs(cls, source_mm: Floats, target_mm: Floats) -> Self:
        """Return the least-squares transform from `source_mm` to `target_mm`, both of shape (n, 2)."""
        rotation_deg, translation_mm = _fit_transforms(source_mm, target_mm)
        return cls(float(rotation_deg), (float(translation_mm[0]), float(translation_mm[1])))

    def __call__(self, points_mm: Floats) -> NDArray[np.float64]:
        """Return the transformed `points_mm`, of shape (..., 2)."""
        return np.add(rotate_vectors(points_mm, self.rotation_deg), self.translation_mm, dtype=np.float64)

    def apply_inverse(self, points_mm: Floats) -> Floats:
        """Return the points that this transform maps to `points_mm`."""
        return rotate_vectors(points_mm - self.translation_mm, -self.rotation_deg)


@dataclass(frozen=True)
class Registration:
    """The `transform` from the earlier job's coordinates to the current job's."""

    transform: RigidTransform
    is_ambiguous: bool  # the pattern repeats, and `transform` is the smallest of several that fit


class _KdTree:
    """A nearest-neighbour index of `points`."""

    def __init__(self, points: Floats) -> None:
        self.points = points
        self._center = np.median(points, axis=0)  # subtracted, because FLANN has single precision
        self._index = cv2.flann.Index((points - self._center).astype(np.float32), FLANN_PARAMETERS)

    def find_nearest(self, queries: Floats, count: int = 1) -> tuple[Ints, Floats]:
        """Return the indices and distances of the `count` nearest points, each of shape (queries, count)."""
        centered_queries = (queries - self._center).astype(np.float32)
        indices, squared_distances = self._index.knnSearch(
            centered_queries, min(count, len(self.points)), params={}
        )
        return indices.astype(np.int64), np.sqrt(squared_distances, dtype=float)

    def estimate_density(self) -> float:
        """Return the points per mm² from the median spacing, which accounts for clusters."""
        spacing_mm = np.median(self.find_nearest(self.points, 2)[1][:, 1])
        return 1 / (2 * max(float(spacing_mm), POSITION_RESOLUTION_MM)) ** 2


def register_points(earlier_mm: Floats, current_mm: Floats) -> Registration | None:
    """Find the transform from `earlier_mm` to `current_mm`, both of shape (n, 2) and in any order.

    Return None if no transform has more inliers than chance would give.
    """
    if min(len(earlier_mm), len(current_mm)) < MIN_INLIER_COUNT:
        return None
    earlier, current = _KdTree(earlier_mm), _KdTree(current_mm)
    # The expected number of coincidental inliers per mm² of tolerance area.
    false_inlier_density = min(
        len(earlier_mm) * current.estimate_density(), len(current_mm) * earlier.estimate_density()
    )
    candidates = []  # (inlier count, transform)
    for proposal in [RigidTransform(), *_propose_transforms(earlier, current)]:
        transform, source_mm, target_mm = _refine_transform(proposal, earlier_mm, current)
        if _is_significant(
            transform(source_mm), target_mm, len(earlier_mm) * len(current_mm), false_inlier_density
        ):
            candidates.append((len(source_mm), transform))
    if not candidates:
        return None
    max_count = max(count for count, _ in candidates)
    alternatives = [
        (count, transform)
        for count, transform in candidates
        if count >= ALTERNATIVE_INLIER_FRACTION * max_count
    ]
    smallest = min(
        (transform for _, transform in alternatives),
        key=lambda transform: _compute_mean_distance(transform, RigidTransform(), earlier_mm),
    )
    equivalents = [
        (count, transform)
        for count, transform in alternatives
        if _compute_mean_distance(transform, smallest, earlier_mm) <= INLIER_RADIUS_MM
    ]
    return Registration(
        max(equivalents, key=lambda candidate: candidate[0])[1],
        is_ambiguous=len(equivalents) < len(alternatives),
    )


def _compute_mean_distance(first: RigidTransform, second: RigidTransform, points_mm: Floats) -> float:
    """Return the mean distance in mm between the results of `first` and `second` on `points_mm`."""
    return float(np.linalg.norm(first(points_mm) - second(points_mm), axis=1).mean())


def _propose_transforms(earlier: _KdTree, current: _KdTree) -> list[RigidTransform]:
    (source_vertices, source_descriptors), (target_vertices, target_descriptors) = (
        _build_triangles(earlier),
        _build_triangles(current),
    )
    sample = np.random.default_rng(0).permutation(len(source_vertices))[:MAX_TRIANGLE_COUNT]
    match_indices, descriptor_distances_mm = _KdTree(target_descriptors).find_nearest(
        source_descriptors[sample], MATCHES_PER_TRIANGLE
    )
    is_congruent = descriptor_distances_mm <= INLIER_RADIUS_MM
    if not is_congruent.any():
        return []
    source_mm = earlier.points[source_vertices[sample[np.nonzero(is_congruent)[0]]]]
    rotations_deg, translations_mm = _fit_transforms(
        source_mm, current.points[target_vertices[match_indices[is_congruent]]]
    )
    neighbors_mm = earlier.points[earlier.find_nearest(source_mm[:, 0], VERIFICATION_POINT_COUNT)[0]]
    transformed_mm = rotate_vectors(neighbors_mm, rotations_deg[:, None]) + translations_mm[:, None]
    residuals_mm = current.find_nearest(transformed_mm.reshape(-1, 2))[1].reshape(len(transformed_mm), -1)
    # Half of the proposals have the lowest residuals. The other half are the smallest transforms among
    # those with many inliers, in case the pattern repeats.
    inlier_counts = np.count_nonzero(residuals_mm <= INLIER_RADIUS_MM, axis=1)
    best_indices = np.argsort(np.minimum(residuals_mm, INLIER_RADIUS_MM).sum(axis=1))[
        : MAX_PROPOSAL_COUNT // 2
    ]
    displacements_mm = np.linalg.norm(transformed_mm - neighbors_mm, axis=2).mean(axis=1)
    has_few_inliers = inlier_counts < ALTERNATIVE_INLIER_FRACTION * inlier_counts.max()
    smallest_indices = np.lexsort((displacements_mm, has_few_inliers))[: MAX_PROPOSAL_COUNT // 2]
    return [
        RigidTransform(rotations_deg[index], tuple(translations_mm[index]))
        for index in np.union1d(best_indices, smallest_indices)
    ]


def _build_triangles(tree: _KdTree) -> tuple[Ints, Floats]:
    """Form a triangle from each point of `tree` and each pair of its neighbours.

    Return the vertex indices, and a descriptor in mm that is invariant under rigid transforms.
    """
    neighbor_indices = tree.find_nearest(tree.points, 1 + TRIANGLE_NEIGHBOR_COUNT)[0]
    vertex_columns = [(0, *pair) for pair in combinations(range(1, neighbor_indices.shape[1]), 2)]
    vertices = neighbor_indices[:, vertex_columns].reshape(-1, 3)
    apex_mm, near_mm, far_mm = tree.points[vertices].transpose(1, 0, 2)
    base_mm = far_mm - apex_mm
    base_deg = np.degrees(np.arctan2(base_mm[:, 1], base_mm[:, 0]))
    return vertices, np.column_stack(
        [np.linalg.norm(base_mm, axis=1), rotate_vectors(near_mm - apex_mm, -base_deg)]
    )


def _fit_transforms(source_mm: Floats, target_mm: Floats) -> tuple[Floats, Floats]:
    """Return the least-squares rotations in degrees and translations in mm for point sets (..., n, 2)."""
    source_center_mm, target_center_mm = source_mm.mean(axis=-2), target_mm.mean(axis=-2)
    source_complex = (source_mm - source_center_mm[..., None, :]) @ [1, 1j]
    target_complex = (target_mm - target_center_mm[..., None, :]) @ [1, 1j]
    rotations_deg = np.degrees(np.angle(np.sum(target_complex * source_complex.conj(), axis=-1)))
    return rotations_deg, target_center_mm - rotate_vectors(source_center_mm, rotations_deg)


def _refine_transform(
    transform: RigidTransform, earlier_mm: Floats, current: _KdTree
) -> tuple[RigidTransform, Floats, Floats]:
    """Refine `transform` by ICP, and return it with its inliers in `earlier_mm` and in `current`.

    Each iteration adds inliers that are farther from the triangle that proposed the transform.
    """
    for _ in range(MAX_REFINEMENT_COUNT):
        nearest_indices, distances_mm = current.find_nearest(transform(earlier_mm))
        target_indices, residuals_mm = nearest_indices[:, 0], distances_mm[:, 0]
        near_indices = np.flatnonzero(residuals_mm <= INLIER_RADIUS_MM)
        near_indices = near_indices[np.argsort(residuals_mm[near_indices])]
        # Each target point keeps only its nearest source point.
        inliers = near_indices[np.unique(target_indices[near_indices], return_index=True)[1]]
        source_mm, target_mm = earlier_mm[inliers], current.points[target_indices[inliers]]
        if (
            len(inliers) < MIN_INLIER_COUNT
            or (refined := RigidTransform.from_point_pairs(source_mm, target_mm)) == transform
        ):
            break
        transform = refined
    return transform, source_mm, target_mm


def _is_significant(
    transformed_mm: Floats, target_mm: Floats, pairing_count: int, false_inlier_density: float
) -> bool:
    """Return whether two unrelated plates are unlikely to have this many inliers within this tolerance.

    The number of distinct transforms is `pairing_count` times the number of distinguishable rotations.
    """
    if len(target_mm) < MIN_INLIER_COUNT:
        return False
    tolerance_mm = max(
        float(np.linalg.norm(transformed_mm - target_mm, axis=1).max()), POSITION_RESOLUTION_MM
    )
    rotation_count = (
        math.pi * max(float(np.linalg.norm(np.ptp(target_mm, axis=0))), tolerance_mm) / tolerance_mm
    )
    # One inlier is excluded, because the pairing itself provides it.
    expected_count, observed_count = false_inlier_density * math.pi * tolerance_mm**2, len(target_mm) - 1
    log_poisson_tail = observed_count * math.log(expected_count) - math.lgamma(observed_count + 1)
    return math.log(pairing_count * rotation_count) + log_poisson_tail < math.log(MAX_FALSE_MATCH_PROBABILITY)
