"""What a look adds to the ring's depth, on simulated slots in the 2 mm plate that both instruments see.

No model was fitted to these slots. The first run solves them, in about three minutes.
"""

import sys
from pathlib import Path

import numpy as np

from inspector.optic.classifier_factory import open_classifier
from inspector.optic.look import CURRENT_FRACTIONS, LookPose
from inspector.optic.preprocessing import Frame
from inspector.optic.quality import is_film_saturated
from inspector.pipeline.assessment import Assessor
from inspector.pipeline.detection import Detector
from inspector.pipeline.runner import PipelineRunner
from inspector.ring.sizing.sizer import Sizer
from inspector.training.cache import create_run_directories
from inspector.training.optic.scenes import Specimen, draw_scene
from inspector.training.ring import flaw_dataset
from inspector.training.ring.trials import ScanSettings, simulate_flaw_scan
from inspector_models.bundle import Bundle
from inspector_models.coordinates import rotate_vectors
from inspector_models.flaw import Flaw
from inspector_models.rig import load_reference_rig
from inspector_models.tensor_layouts import SLOT_SHAPES

SPECIMEN_COUNT, SCANS_PER_SPECIMEN = 32, 4
UM_PER_PX, MAX_CURRENT_A, MOUNTING_ERROR_MM = 20.0, 0.45, 0.5
RING = load_reference_rig().ring
OPTIC = load_reference_rig().optic.model_copy(
    update=RING.model_dump(include={"plate_thickness_mm", "plate_mu_r"})
)


def draw_flaw(flaw_index):
    """Return the random slot with `flaw_index`."""
    rng = np.random.default_rng([11, flaw_index])
    sizes_mm = rng.uniform((4, 0.2, 0.6), (9, 0.5, 1.8)).round(2).tolist()
    fractions = {
        "break_fraction": round(rng.uniform(0.3, 0.7), 2),
        "shallow_fraction": round(rng.uniform(0.2, 0.6), 2),
    }
    return Flaw(
        SLOT_SHAPES[flaw_index % len(SLOT_SHAPES)],
        *sizes_mm,
        elliptical=bool(flaw_index // 4 % 2),
        **fractions,
    )


def render_look(camera, placed_flaws, direction_deg):
    """Return the frames of `camera` over `placed_flaws` at `direction_deg`, as the service takes them."""
    frames = [Frame(camera.render(placed_flaws, 0, 0), current_a=0)]
    for fraction in CURRENT_FRACTIONS:
        current_a = fraction * MAX_CURRENT_A
        frames.append(Frame(camera.render(placed_flaws, direction_deg, current_a), direction_deg, current_a))
        if len(frames) > 2 and is_film_saturated(frames[0], *frames[-2:], UM_PER_PX):
            break
    return [frames[0], *frames[-2:]]


def run_trial(head, solved, specimen, response, seed):
    """Return the planted flaw, and its record from the ring alone and after one look across it."""
    rng = np.random.default_rng(seed)
    readings, planted = simulate_flaw_scan(head, solved, ScanSettings(pitch_mm=4), seed)
    detector, assessor = Detector(BUNDLE, RING), Assessor(RING, SIZER)
    (ring_only,) = PipelineRunner(detector, assessor, revise_each_window=False).collect_revisions([readings])

    heading_deg, direction_deg = rng.uniform(0, 360), ring_only.angle_deg + 90
    true_centre_mm = rng.normal((ring_only.x_mm, ring_only.y_mm), MOUNTING_ERROR_MM)
    right_mm, up_mm = rotate_vectors((planted.x_mm, planted.y_mm) - true_centre_mm, -heading_deg).tolist()
    scene = draw_scene(specimen, response, UM_PER_PX, 1, rng)
    placed_flaws = [(scene.response, right_mm, up_mm, planted.angle_deg - heading_deg)]
    classification = CLASSIFIER.classify(
        render_look(scene.camera, placed_flaws, direction_deg - heading_deg), UM_PER_PX
    )
    assessor.add_look(
        LookPose("look", direction_deg, 0, ring_only.x_mm, ring_only.y_mm, heading_deg), classification
    )
    (fused,) = assessor.get_active_defects()
    return planted, ring_only, fused


def format_errors(pairs):
    """Return the depth and position errors of (planted flaw, defect) `pairs` as one line."""
    errors_mm = np.array([defect.depth_mm - planted.flaw.depth_mm for planted, defect in pairs])
    is_in_interval = [
        defect.depth_interval_mm[0] <= planted.flaw.depth_mm <= defect.depth_interval_mm[1]
        for planted, defect in pairs
    ]
    offsets_mm = [
        np.hypot(defect.x_mm - planted.x_mm, defect.y_mm - planted.y_mm) for planted, defect in pairs
    ]
    return (
        f"depth error {np.abs(errors_mm).mean():.2f} mm (bias {errors_mm.mean():+.2f}), "
        f"in the interval {np.mean(is_in_interval):4.0%}, centre off by {np.mean(offsets_mm):.2f} mm"
    )


if __name__ == "__main__":
    cache = create_run_directories(Path(sys.argv[1]) if sys.argv[1:] else None)
    BUNDLE = Bundle("default", RING)
    SIZER, CLASSIFIER = Sizer(BUNDLE), open_classifier("default", load_reference_rig().optic, RING)
    head, flaws = (
        flaw_dataset.load_head_response(RING, cache),
        [draw_flaw(flaw_index) for flaw_index in range(SPECIMEN_COUNT)],
    )
    trials = []
    slots = [flaw_dataset.Specimen(flaw, RING.plate_mu_r) for flaw in flaws]
    for flaw_index, solved in enumerate(flaw_dataset.solve_specimens(RING, slots, cache)):
        specimen = Specimen(solved.flaw, OPTIC)
        response = specimen.load_response(cache)
        trials += [
            run_trial(head, solved, specimen, response, [12, flaw_index, scan])
            for scan in range(SCANS_PER_SPECIMEN)
        ]
    for shape in (*SLOT_SHAPES, None):
        selected_trials = [
            trial_result for trial_result in trials if shape in (None, trial_result[0].flaw.shape)
        ]
        correct_fraction = np.mean(
            [fused.shape == planted.flaw.shape for planted, _, fused in selected_trials]
        )
        print(f"{shape or 'all'}: {len(selected_trials)} trials, shape right {correct_fraction:.0%}")
        print(
            "  ring alone:",
            format_errors([(planted, ring_only) for planted, ring_only, _ in selected_trials]),
        )
        print("  fused:     ", format_errors([(planted, fused) for planted, _, fused in selected_trials]))
