"""The MONDI paper's dataset: 11 specimens under one camera, at 72 field directions and 6 currents."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from joblib import delayed

from inspector.atomic_io import write_atomically
from inspector.formats.images import read_frames
from inspector.training.cache import get_release_directory
from inspector.training.optic.scenes import Specimen
from inspector.training.parallel import map_parallel
from inspector_models.arrays import Ints
from inspector_models.flaw import Flaw
from inspector_models.physics.optic.simulator import SimulatedCamera
from inspector_models.rig import load_reference_rig

# The paper's table 2.
SPECIMENS = {
    "A1": Flaw("semioval", 4.93, 0.5, 1),
    "A2": Flaw("semioval", 6.37, 0.5, 2),
    "A3": Flaw("semioval", 7, 0.5, 3),
    "B1": Flaw("rectangle", 7, 0.5, 1),
    "B2": Flaw("rectangle", 7, 0.5, 2),
    "B3": Flaw("rectangle", 7, 0.5, 3),
    "C": Flaw("combination", 7, 0.5, 3),
    "D": Flaw("triangle", 7, 0.5, 3),
    "E1": Flaw("hole", 0.5, 0.5, 1),
    "E2": Flaw("hole", 0.5, 0.5, 2),
    "E3": Flaw("hole", 0.5, 0.5, 3),
}
DIRECTIONS_DEG = range(0, 360, 5)
CURRENTS_A = (0.2, 0.25, 0.3, 0.35, 0.4, 0.45)
QUICK_STRIDE = 43  # coprime with the number of currents, so a quick run still includes each current
FRAME_PX = (704, 720)  # slightly larger than the paper's crop
UM_PER_PX = 20.0
CAMERA_SEED = 2022
# The specimen is repositioned for each yoke direction, so that its position does not reveal its class.
MAX_OFFSET_MM, MAX_ROTATION_DEG = 0.3, 2.0
SUBSET_FRACTIONS = {"training": 0.6, "validation": 0.2, "test": 0.2}


@dataclass(frozen=True)
class PaperImage:
    """One rendered image file, with its specimen's name and its yoke setting."""

    path: Path
    specimen: str
    direction_deg: float
    current_a: float
    flaw_pose: tuple[float, float, float]  # x_mm, y_mm and angle_deg in the head's axes

    @property
    def flaw(self) -> Flaw:
        """The shape and size of the specimen's flaw."""
        return SPECIMENS[self.specimen]

    def read_pixels(self) -> Ints:
        """Return the pixels of the file at `path`."""
        return read_frames(self.path)[0].pixels


def render_paper_images(cache_directory: Path, quick: bool) -> list[PaperImage]:
    """Return all the images, or a sample if `quick`, rendering those that `cache_directory` lacks.

    The files are stored in one directory per shape, with one subdirectory per specimen.
    """
    directory = get_release_directory(cache_directory) / "mondi-images"
    images_by_specimen = [
        _list_images(name, directory)[:: QUICK_STRIDE if quick else 1] for name in SPECIMENS
    ]
    map_parallel(
        "Rendering the paper's images",
        [delayed(_render_images)(images, cache_directory) for images in images_by_specimen],
    )
    return [image for images in images_by_specimen for image in images]


def split_paper_images(images: list[PaperImage]) -> dict[str, list[PaperImage]]:
    """Split `images` at random within each specimen, as the paper does. Every subset has every specimen."""
    rng = np.random.default_rng(0)
    subsets: dict[str, list[PaperImage]] = {name: [] for name in SUBSET_FRACTIONS}
    for specimen in SPECIMENS:
        specimen_images = [image for image in images if image.specimen == specimen]
        ends = np.round(np.cumsum(list(SUBSET_FRACTIONS.values()))[:-1] * len(specimen_images)).astype(int)
        for name, indices in zip(
            SUBSET_FRACTIONS, np.split(rng.permutation(len(specimen_images)), ends), strict=True
        ):
            subsets[name] += [specimen_images[index] for index in indices]
    return subsets


def _list_images(specimen_name: str, directory: Path) -> list[PaperImage]:
    rng = np.random.default_rng(list(SPECIMENS).index(specimen_name))
    limits = np.array([MAX_OFFSET_MM, MAX_OFFSET_MM, MAX_ROTATION_DEG])
    offsets = {direction_deg: rng.uniform(-limits, limits).tolist() for direction_deg in DIRECTIONS_DEG}
    specimen_directory = directory / SPECIMENS[specimen_name].shape / specimen_name
    images = []
    for direction_deg, current_a in product(DIRECTIONS_DEG, CURRENTS_A):
        x_mm, y_mm, rotation_deg = offsets[direction_deg]
        path = specimen_directory / f"{direction_deg:03}deg-{1000 * current_a:.0f}mA.png"
        images.append(
            PaperImage(path, specimen_name, direction_deg, current_a, (x_mm, y_mm, 90 + rotation_deg))
        )
    return images


def _render_images(images: list[PaperImage], cache_directory: Path) -> None:
    """Write the missing files of `images`, which must all show one specimen."""
    specimen = Specimen(images[0].flaw, load_reference_rig().optic)
    response = specimen.load_response(cache_directory)
    camera = SimulatedCamera(specimen.rig, CAMERA_SEED, FRAME_PX, UM_PER_PX)
    for image in images:
        if image.path.exists():
            continue
        camera.reseed_noise(list(f"{image.specimen}/{image.path.name}".encode()))
        pixels = camera.render([(response, *image.flaw_pose)], image.direction_deg, image.current_a)
        with write_atomically(image.path) as file:
            file.write(cv2.imencode(".png", pixels)[1].tobytes())
