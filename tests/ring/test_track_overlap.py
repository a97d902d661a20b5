import numpy as np
import pytest

from inspector.bench.witness import find_gap_reason
from inspector.ring.mapping.coverage import TrackSegment, compute_coverage


def build_track(first_sample_number, y_mm, is_low_snr=lambda _: True, get_reason=lambda _: "ok"):
    """Return 400 segments of 1 mm. `is_low_snr` and `get_reason` are functions of x_mm."""
    return [
        TrackSegment(
            0,
            first_sample_number + x_mm,
            get_reason(x_mm),
            np.array([(x_mm, y_mm), (x_mm + 1.0, y_mm)]),
            is_low_snr(x_mm),
        )
        for x_mm in range(400)
    ]


@pytest.mark.parametrize(
    ("track_options", "expected_mm2"),
    [
        ({"is_low_snr": lambda x_mm: x_mm % 8 > 0}, 0),
        ({"is_low_snr": lambda x_mm: x_mm % 2 > 0}, 0),
        ({"get_reason": lambda x_mm: "ok" if x_mm % 8 else "disturbed"}, 0),
        ({"is_low_snr": lambda x_mm: x_mm % 8 == 0}, 3200),
    ],
)
def test_an_isolated_track_is_inspected_only_if_few_samples_have_low_snr(track_options, expected_mm2):
    coverage = compute_coverage(build_track(1, 0, **track_options), [], 10, 0.5)
    assert coverage.inspected_mm2 == pytest.approx(expected_mm2, abs=1)
    assert sum(gap.area_mm2 for gap in coverage.gaps) == pytest.approx(3200 - expected_mm2, abs=1)


@pytest.mark.parametrize(
    ("second_sample_number", "expected_reason"), [(500, None), (5000, None), (9000, "noisy")]
)
def test_two_low_snr_tracks_count_together_only_while_the_first_is_in_the_sample_history(
    second_sample_number, expected_reason
):
    segments = build_track(1, 0) + build_track(second_sample_number, 7)
    assert find_gap_reason(compute_coverage(segments, [], 10, 0.5), 200, 3.5) == expected_reason
