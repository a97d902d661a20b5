"""The ring paper's method as one would first write it: scikit-image's iradon, then eager torch.

It is the baseline for speed. The layers are the paper's; the weights are untrained, which costs the same.
"""

import numpy as np
import torch
from skimage.transform import iradon
from torch import nn

SIZE_PX = 43
SENSOR_ANGLES_DEG = np.arange(8) * 45.0


def reconstruct_image(field_ut):
    """Return the tomographic image of one reading `field_ut`.

    Each sensor is the apex of a fan of rays to the seven others, and a ray carries its ends' mean norm.
    """
    norms = np.linalg.norm(np.reshape(field_ut, (8, 3)), axis=1)
    # How far each ray passes from the centre, in ring radii.
    offsets = -np.cos(np.radians(SENSOR_ANGLES_DEG[1:]) / 2)
    detector = np.linspace(-1, 1, SIZE_PX)
    fans = [(norms[apex] + np.roll(norms, -apex)[1:]) / 2 - norms.mean() for apex in range(8)]
    sinogram = np.column_stack([np.interp(detector, offsets, fan) for fan in fans])
    return iradon(sinogram, theta=SENSOR_ANGLES_DEG, output_size=SIZE_PX)


def _build_stage(input_count, output_count, kernel_size):
    return [nn.Conv2d(input_count, output_count, kernel_size), nn.ReLU(), nn.MaxPool2d(2)]


def _build_classifier(layers, class_count):
    return nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(class_count), nn.Softmax(dim=1)).eval()


class PlainRing:
    """The paper's three networks: detection, rotation and depth."""

    def __init__(self):
        detect = [*_build_stage(1, 10, 6), *_build_stage(10, 10, 4), *_build_stage(10, 20, 4)]
        rotation = [nn.Conv2d(1, 30, 3), nn.ReLU(), nn.LocalResponseNorm(4), nn.MaxPool2d(2, padding=1)]
        depth = [nn.Conv2d(1, 10, 3), nn.ReLU(), nn.LocalResponseNorm(4)]
        self.networks = [
            _build_classifier(detect, 2),
            _build_classifier(rotation, 5),
            _build_classifier(depth, 4),
        ]

    def classify(self, field_ut):
        """Return each network's probabilities for one reading `field_ut`."""
        image = torch.from_numpy(reconstruct_image(field_ut)).float()[None, None]
        with torch.no_grad():
            return [network(image)[0].tolist() for network in self.networks]
