"""The default model beside the MONDI paper's ensemble: CPU time from pixels to answer, on one thread."""

import time

import numpy as np
from plain_mondi import build_plain_ensemble

from inspector.optic.classifier_factory import open_classifier
from inspector.optic.preprocessing import Frame
from inspector_models.physics.optic.response import load_stock_response
from inspector_models.physics.optic.simulator import SimulatedCamera
from inspector_models.rig import load_reference_rig

ROUND_COUNT, CALLS_PER_ROUND = 12, 10
RIG = load_reference_rig().optic


def time_cpu_ms(function, call_count):
    """Return the mean CPU time of `function` over `call_count` calls."""
    start_s = time.process_time()
    for _ in range(call_count):
        function()
    return 1000 * (time.process_time() - start_s) / call_count


def time_round_ms(seed, ensemble, classifier):
    """Return the CPU times of `ensemble` and `classifier` on the frames of `seed`, by case."""
    rng = np.random.default_rng(seed)
    flaws = [(load_stock_response("triangle"), *rng.uniform(-2, 2, 2), rng.uniform(50, 130))]
    camera, large = SimulatedCamera(RIG, seed), SimulatedCamera(RIG, seed, (1080, 1920), 12.0)
    flawed = Frame(camera.render(flaws, 0, 0.3))
    look = [Frame(camera.render(flaws, angle, 0.3), angle, 0.3) for angle in (0, 45, 90, 135)]
    cases = {
        "a frame with a slot": ([flawed], 20),
        "a frame of sound steel": ([Frame(camera.render([], 0, 0.3))], 20),
        "a 2 MP frame with a slot": ([Frame(large.render(flaws, 0, 0.3))], 12),
        "a look of five frames": ([*look, Frame(camera.render(flaws, 0, 0), current_a=0)], 20),
    }
    times_ms = {"the ensemble, one frame": time_cpu_ms(lambda: ensemble(flawed.pixels), 1)}
    for name, case in cases.items():
        times_ms[name] = time_cpu_ms(lambda case=case: classifier.classify(*case), CALLS_PER_ROUND)
    return times_ms


if __name__ == "__main__":
    ensemble, classifier = build_plain_ensemble(), open_classifier("default", RIG)
    rounds = [time_round_ms(seed, ensemble, classifier) for seed in range(ROUND_COUNT)]
    medians_ms = {name: np.median([round_times_ms[name] for round_times_ms in rounds]) for name in rounds[0]}
    for name, ms in medians_ms.items():
        print(f"{name:26} {ms:7.1f} ms  1/{medians_ms['the ensemble, one frame'] / ms:.0f}")
