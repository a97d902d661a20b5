"""The images of a run: a simulation of the paper's specimens, or a directory of real images."""

from dataclasses import dataclass, replace
from pathlib import Path

from inspector.optic.whole_image.preprocessing import CenterCrop, PreprocessingMethod, WholeImagePreparation
from inspector.training.images.dataset import (
    TEST_FRACTION,
    LabelledImage,
    Split,
    hold_out_images,
    read_image_dataset,
    split_images,
)
from inspector.training.optic.paper_dataset import (
    SUBSET_FRACTIONS,
    UM_PER_PX,
    render_paper_images,
    split_paper_images,
)
from inspector.training.papers.mondi.published import CUT_PX
from inspector_models.errors import InputError
from inspector_models.tensor_layouts import SHAPES

SLOT_ANGLE_DEG = 90.0  # the nominal angle of the simulated specimens


@dataclass(frozen=True)
class PaperDataset:
    """Images split 60:20:20, with the crop that every preprocessing method starts from."""

    description: str
    is_simulated: bool
    split: Split
    um_per_px: float
    base_preparation: WholeImagePreparation
    notes: list[str]  # for the report

    def build_preparation(self, method: PreprocessingMethod, input_px: int) -> WholeImagePreparation:
        """Return `base_preparation` with `method` and an output size of `input_px`."""
        return self.base_preparation.model_copy(update={"method": method, "input_px": input_px})


def simulate_dataset(cache_directory: Path, quick: bool) -> PaperDataset:
    """Render the paper's images into `cache_directory`, or only a sample of them if `quick`."""
    images = render_paper_images(cache_directory, quick)
    split = {
        name: [LabelledImage(image.path, image.flaw.shape, image.specimen) for image in subset]
        for name, subset in split_paper_images(images).items()
    }
    crop = CenterCrop(side_px=CUT_PX, um_per_px=UM_PER_PX, slot_angle_deg=SLOT_ANGLE_DEG)
    preparation = WholeImagePreparation(cut=crop, input_px=CUT_PX)
    return PaperDataset(f"{len(images)} simulated images", True, split, UM_PER_PX, preparation, [])


def read_dataset(directory: Path, um_per_px: float) -> PaperDataset:
    """Read real images with `um_per_px` from `directory`, which must have the paper's five classes."""
    dataset = read_image_dataset(directory)
    if set(dataset.classes) != set(SHAPES):
        raise InputError(
            f"{directory}: the classes differ from the paper's",
            code="invalid_dataset",
            expected=f"A to E ({', '.join(SHAPES)})",
            actual=", ".join(dataset.classes),
            hint="for other classes, use `inspector train FOLDER`",
        )
    # The paper's split ignores specimens.
    images = [replace(image, specimen=None) for image in dataset.images]
    test_split = split_images(images)
    validation_images, training_images = hold_out_images(
        test_split["training"], SUBSET_FRACTIONS["validation"] / (1 - TEST_FRACTION)
    )
    split = {"training": training_images, "validation": validation_images, "test": test_split["test"]}
    preparation = WholeImagePreparation(cut=CenterCrop(side_px=CUT_PX, um_per_px=um_per_px), input_px=CUT_PX)
    description = f"{len(images)} images from the directory {directory.resolve().name}"
    return PaperDataset(description, False, split, um_per_px, preparation, dataset.notes)
