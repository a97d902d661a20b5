"""Classifies each defect's change since an earlier job on the same plate: new, grown, unchanged and so on."""

import math

from inspector.messages import Defect
from inspector.messages.published import get_severity_key
from inspector.report.comparison.frame_alignment import FrameAlignment, align_frames
from inspector.report.job_snapshot import JobSnapshot
from inspector.report.labels import format_time, get_depth_source
from inspector.report.schema import Absence, AbsenceKind, Change, ChangeKind, Comparison
from inspector.storage.job_header import JobHeader
from inspector_models.errors import InputError

# A length has no interval, so only an increase far beyond its error counts as growth: the new length must
# exceed factor * earlier length + margin.
LENGTH_GROWTH_FACTOR, LENGTH_GROWTH_MARGIN_MM = 1.3, 3.0


def require_comparable_jobs(current: JobHeader, earlier: JobHeader) -> None:
    """Raise InputError unless `earlier` is another, older job with the same wall thickness as `current`."""
    current_wall_mm, earlier_wall_mm = (
        header.config.plate.plate_thickness_mm for header in (current, earlier)
    )
    if current.job == earlier.job:
        raise InputError(
            "--earlier names the job that is being reported",
            code="invalid_option",
            hint="give an older job on the same plate",
        )
    if earlier.started > current.started:
        raise InputError(
            "--earlier names a job that started after the one being reported",
            code="invalid_option",
            expected=f"a start before {format_time(current.started)}",
            actual=format_time(earlier.started),
            hint="swap the two jobs",
        )
    if not math.isclose(current_wall_mm, earlier_wall_mm):
        raise InputError(
            "--earlier names a job with a different wall thickness",
            code="invalid_option",
            expected=f"{current_wall_mm:g} mm",
            actual=f"{earlier_wall_mm:g} mm",
            hint="give an older job on the same plate",
        )


def compare_jobs(
    current: JobSnapshot, earlier: JobSnapshot, asset: str
) -> tuple[Comparison, dict[int, Change]]:
    """Return the comparison of `current` with `earlier`, and each current defect's change by its id.

    `asset` is the current job's asset name, with the user's correction. If the jobs cannot be aligned,
    there are no changes and no absences.
    """
    alignments = align_frames(current, earlier)
    changes: dict[int, Change] = {}
    absences = []
    if alignments:
        for frame, defects in current.defects_by_frame.items():
            frame_alignments = [item for item in alignments if item.alignment.frame == frame]
            changes |= {
                defect.id: _classify_change(defect, frame_alignments, current, earlier) for defect in defects
            }
        matched_ids = {defect.id for item in alignments for defect in item.matches.values()}
        for frame, defects in earlier.defects_by_frame.items():
            frame_alignments = [item for item in alignments if item.alignment.earlier_frame == frame]
            absences += [
                _build_absence(defect, frame_alignments, current)
                for defect in defects
                if defect.id not in matched_ids
            ]
    comparison = Comparison(
        earlier_job=earlier.header.job,
        earlier_plan=earlier.header.plan,
        earlier_started=earlier.header.started,
        alignments=[item.alignment for item in alignments],
        cautions=_list_cautions(current, earlier, asset, alignments, absences),
        absences=sorted(absences, key=lambda absence: get_severity_key(absence.earlier)),
    )
    return comparison, changes


def classify_growth(earlier: Defect, current: Defect) -> Change:
    """Compare the sizes in `earlier` and `current`, which are two jobs' records of the same defect."""
    kind, note = _compare_sizes(earlier, current)
    return Change(kind=kind, note=note, earlier=earlier)


def _compare_sizes(earlier: Defect, current: Defect) -> tuple[ChangeKind, str]:
    if not earlier.depth_interval_mm or not current.depth_interval_mm:
        return "not_comparable", "At least one of the jobs could not size it."
    if {earlier.side, current.side} == {"near", "far"}:
        return "not_comparable", "The two jobs located it on opposite sides of the wall."
    if current.side == "through" != earlier.side:
        return "grown", "It now measures as through the wall."
    (earlier_low_mm, earlier_high_mm), (low_mm, high_mm) = (
        earlier.depth_interval_mm,
        current.depth_interval_mm,
    )
    is_same_measure = (_has_maximum_depth(earlier) and _has_maximum_depth(current)) or (
        _has_ring_depth(earlier) and _has_ring_depth(current)
    )
    # The ring's equivalent rectangle lies within the true profile, so its depth is a lower bound. Against an
    # earlier maximum depth it can therefore prove growth, but cannot rule it out.
    if is_same_measure or _has_maximum_depth(earlier):
        if low_mm > earlier_high_mm:
            return "grown", "Deeper: the two depth ranges do not overlap."
        if (
            earlier.length_mm
            and (current.length_mm or 0) > LENGTH_GROWTH_FACTOR * earlier.length_mm + LENGTH_GROWTH_MARGIN_MM
        ):
            lengths = f"{earlier.length_mm:.1f} mm before, {current.length_mm:.1f} mm now"
            return "grown", f"Longer, unless the earlier job did not inspect its ends: {lengths}."
    if not is_same_measure:
        return (
            "not_comparable",
            "One job measured its maximum depth, the other the depth from the ring alone.",
        )
    if high_mm < earlier_low_mm:
        return "shallower", "Either it was repaired, or one of the jobs sized it wrongly."
    return "unchanged", ""


def _has_maximum_depth(defect: Defect) -> bool:
    return defect.shape is not None or defect.side == "through"


def _has_ring_depth(defect: Defect) -> bool:
    """Return whether the depth of `defect` is the one that the ring measured.

    A look does not change the ring's depth of a rectangular slot, a pit or a through-wall defect.
    """
    is_unchanged = defect.shape in (None, "rectangle") or defect.angle_deg is None or defect.side == "through"
    return get_depth_source(defect) != "camera" and is_unchanged


def _classify_change(
    defect: Defect, alignments: list[FrameAlignment], current: JobSnapshot, earlier: JobSnapshot
) -> Change:
    """Classify the current `defect`, given the `alignments` of its frame."""
    if not alignments:
        return Change(kind="not_comparable", note="Its frame could not be aligned with the earlier job.")
    if match := next((item.matches[defect.id] for item in alignments if defect.id in item.matches), None):
        if current.has_failed_check or earlier.has_failed_check:
            return Change(kind="not_comparable", note="A function check failed.", earlier=match)
        return classify_growth(match, defect)
    if neighbor := next(
        (item.nearest_earlier[defect.id] for item in alignments if defect.id in item.nearest_earlier), None
    ):
        return Change(kind="not_comparable", note=f"Either new, or a part of the earlier D{neighbor.id}.")
    if earlier.has_failed_check or not any(defect.id in item.ids_inspected_before for item in alignments):
        return Change(kind="no_earlier_view", note="It may be old or new.")
    detection_limit_mm = earlier.header.slot_depth_mm
    if (
        detection_limit_mm is None
        or get_depth_source(defect) == "camera"
        or (defect.depth_mm or 0) < detection_limit_mm
    ):
        return Change(kind="new", note="The earlier job could have missed a defect like this one.")
    return Change(kind="new")


def _build_absence(defect: Defect, alignments: list[FrameAlignment], current: JobSnapshot) -> Absence:
    """Describe the earlier `defect`, which has no match, given the `alignments` of its frame."""
    if not alignments:
        note = "Its frame could not be aligned with this job, so its location may not have been inspected."
        return Absence(kind="not_inspected_again", note=note, earlier=defect)
    best = max(
        alignments,
        key=lambda item: (defect.id in item.ids_with_neighbor, defect.id in item.ids_inspected_again),
    )
    kind, note = _classify_absence(defect, best, current)
    x_mm, y_mm = best.positions_mm[defect.id]
    return Absence(kind=kind, note=note, earlier=defect, frame=best.alignment.frame, x_mm=x_mm, y_mm=y_mm)


def _classify_absence(
    defect: Defect, alignment: FrameAlignment, current: JobSnapshot
) -> tuple[AbsenceKind, str]:
    if defect.id in alignment.ids_with_neighbor:
        return "joined", "This job found a defect at its location, which matches another earlier defect."
    if current.has_failed_check:
        return "not_inspected_again", "A function check failed, so its location does not count as inspected."
    if defect.id not in alignment.ids_inspected_again:
        return "not_inspected_again", "This job did not inspect its location."
    return "not_found_again", "This job inspected its location, and found nothing."


def _list_cautions(
    current: JobSnapshot,
    earlier: JobSnapshot,
    asset: str,
    alignments: list[FrameAlignment],
    absences: list[Absence],
) -> list[str]:
    current_header, earlier_header = current.header, earlier.header
    asset_names = {name.strip().casefold() for name in (asset, earlier_header.plan.asset)} - {""}
    source_job_ids = {header.replay_of or header.job for header in (current_header, earlier_header)}
    conditions = {
        "The two jobs do not appear to be of the same plate: no shift and rotation makes their defects "
        "match where both inspected. Odometry drift of several mm has the same effect.": not alignments,
        "Too few defects match to align the jobs, so both are assumed to use the same datum. If they do not, "
        "an old defect is reported as new.": any(item.alignment.method == "datum" for item in alignments),
        "The defects form a repeating pattern, so other alignments also fit. The alignment closest to the "
        "datum is used.": any(item.is_ambiguous for item in alignments),
        "Some defects of the earlier job were not found again. Unless they were repaired, one of the jobs or "
        "the alignment is wrong there.": any(absence.kind == "not_found_again" for absence in absences),
        "The two jobs name different assets.": len(asset_names) > 1,
        "A function check of the earlier job failed, so none of its steel counts as inspected, and none of "
        "its sizes is valid.": earlier.has_failed_check,
        "The two jobs used different detection models, which may size the same defect differently.": (
            current_header.models != earlier_header.models
        ),
        "Both jobs come from the same recording, so a difference between them is not growth.": (
            len(source_job_ids) == 1
        ),
    }
    return [caution for caution, applies in conditions.items() if applies]
