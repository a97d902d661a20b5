"""Limits on the size and scale of a magneto-optic image."""

from collections.abc import Iterable

from inspector_models.errors import InputError

UM_PER_PX_RANGE = (1, 200)
MAX_IMAGE_MEGAPIXELS = 64
# Images are resampled to a fixed scale, so processing time grows with the area in view, not the pixel count.
MAX_FIELD_OF_VIEW_MM = 200


def require_field_of_view(sides_px: Iterable[int], um_per_px: float) -> None:
    """Raise InputError if any of `sides_px` spans more than MAX_FIELD_OF_VIEW_MM at `um_per_px`."""
    if (longest_side_mm := max(sides_px) * um_per_px / 1000) > MAX_FIELD_OF_VIEW_MM:
        raise InputError(
            f"the image's field of view is too wide at {um_per_px:g} µm per pixel",
            code="limit_exceeded",
            expected=f"at most {MAX_FIELD_OF_VIEW_MM} mm",
            actual=f"{longest_side_mm:.0f} mm",
            hint="check the pixel size, or crop the image",
        )
