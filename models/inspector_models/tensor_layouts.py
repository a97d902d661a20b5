"""The input and output tensors of each kind of model, shared by training and inference."""

from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from inspector_models.arrays import Floats
from inspector_models.flaw import FlawShape
from inspector_models.rig import SENSOR_COUNT

# Ring detector: classifies one reading.
#   Inputs:  `clean_ut` (n, 24), ordered by sensor and then x, y, z. A dead sensor's channels are zero.
#            `noise_ut` (n, 1), the standard deviation of `clean_ut`.
#   Outputs: `p` (n, 13) and `estimate` (n, 6), in head axes.
CHANNEL_COUNT = 3 * SENSOR_COUNT
ANGLE_STEP_DEG = 22.5
ANGLES_DEG = tuple(ANGLE_STEP_DEG * index for index in range(8))
DEPTH_FRACTIONS = (0.25, 0.5, 0.75, 1.0)  # of the wall thickness

# Columns of `p`. The angle and depth probabilities are conditional on a defect being present.
P_DEFECT = 0
P_ANGLE = slice(1, 9)
P_DEPTH = slice(9, 13)
PROBABILITY_COUNT = 13

# Columns of `estimate`.
OFFSET_MM = slice(0, 2)  # from the ring's centre to the nearest point of the defect's spine
DOUBLED_ANGLE = slice(2, 4)  # cosine and sine of twice the angle, since a slot repeats every 180 degrees
LONG_LOGIT = 4  # log odds that the defect is longer than LONG_DEFECT_MM
OFFSET_SIGMA = 5
ESTIMATE_COUNT = 6

# The spine of a defect up to this length is its centre point. The spine of a longer defect is its centre
# line, shortened by this length.
MAX_POINT_LENGTH_MM = 10.0
LONG_DEFECT_MM = 16.0

# Ring sizer: predicts the field that one flaw adds to the readings.
#   Inputs:  `pose` (n, 3), the head in the flaw's axes: along_mm, left_mm and heading in radians.
#            `flaw` (n, 7), with the columns below.
#   Output:  `field_ut` (n, 4, 24), for four sources: the coil, and an ambient field of SIZER_AMBIENT_UT
#            along the flaw, to its left, and upwards.
(
    SIZER_LOG_LENGTH,
    SIZER_LOG_WIDTH,
    SIZER_DEPTH_LOGIT,
    SIZER_LOG_MU_R,
    SIZER_LIFTOFF_MM,
    SIZER_IS_FAR,
    SIZER_IS_PIT,
) = range(7)
SIZER_COLUMN_COUNT = 7
SIZER_SOURCE_COUNT = 4
SIZER_AMBIENT_UT = 50.0

# A ligament (the steel left under a slot) of this fraction of the wall thickness carries about as much flux
# as the air in the slot.
LIGAMENT_FRACTION = 0.02

# Magneto-optic networks. The finder classifies one crop of one frame and locates the flaw in it. The shaper
# then classifies a slot's shape from aligned crops of all frames.
SHAPES: tuple[FlawShape, ...] = get_args(FlawShape)
SLOT_SHAPES = tuple(shape for shape in SHAPES if shape != "hole")
# "aside" is leakage that is not centred in the crop. "unknown" is an image that does not show a film.
FINDER_CLASSES = ("slot", "hole", "none", "aside", "unknown")
FINDER_CONDITION_COUNT, SHAPER_CONDITION_COUNT = 5, 7
PROFILE_POINT_COUNT = 12  # equally spaced samples of a slot's depth, as fractions of its maximum

# Columns of `estimate`. The finder has no depth column.
OPTIC_POSE_OFFSET = slice(0, 3)  # from the crop to the flaw: across_mm, along_mm, rotation_deg
OPTIC_LOG_LENGTH, OPTIC_LOG_DEPTH = 3, 4


def encode_depth_logit(depth_fraction: ArrayLike) -> Floats:
    """Convert `depth_fraction` of the wall thickness to the sizer's SIZER_DEPTH_LOGIT column.

    On this scale the signal grows uniformly, from a shallow scratch to a through slot.
    """
    fraction = np.asarray(depth_fraction, dtype=float)
    logit: Floats = np.log(fraction / (1 + LIGAMENT_FRACTION - fraction))
    return logit


def decode_depth_logit(logit: ArrayLike) -> Floats:
    """Convert `logit` to a fraction of the wall thickness. This is the inverse of `encode_depth_logit`."""
    fraction: Floats = (1 + LIGAMENT_FRACTION) / (1 + np.exp(-np.asarray(logit, dtype=float)))
    return fraction
