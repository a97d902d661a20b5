"""Properties of the rig that processing needs. Training simulates them and stores them in the manifests."""

from pydantic import BaseModel


class Preparation(BaseModel):
    """Parameters of validation and background removal. Radial and upward fields are means over sensors."""

    # Unit vectors over the 24 channels, along which head motion, coil current and the ambient field act.
    nuisances: list[list[float]]
    leaks: list[float]  # per nuisance, the µT per channel expected to leak from 1 µT along it
    radial_range_ut: tuple[float, float]  # over the steels that the model was trained for
    least_upward_ut: float  # a lower upward field is out of range
    # The curve that both fields follow as lift-off decreases. Other steel moves the radial field off it.
    lifting_upward_ut: list[float]
    lifting_radial_ut: list[float]
    steel_change_ut: float  # a larger change of the distance from that curve means other steel

    # "Inspected" means that a 5 x 0.2 mm slot of `slot_depth_mm` is detected. It is None for a model that has
    # not been shown to detect any. With more noise than `max_noise_ut`, that slot can be missed.
    slot_depth_mm: float | None = None
    max_noise_ut: float = 0.25


class SizerPreparation(BaseModel):
    """Parameters for estimating permeability, lift-off and the ambient field from the background."""

    # The radial and upward fields on sound steel, as polynomials in two variables: the rig's permeability
    # divided by the steel's, and lift-off.
    sound_ut: list[list[list[float]]]
    ambient_gains: list[list[float]]  # the 24 channels for 1 µT along each of the head's axes
