"""The demo's plate and route. The demo's controller uses only what the service publishes."""

import math

from inspector.bench.robot import Robot
from inspector.bench.witness import FlawMatch
from inspector.client import Client
from inspector.messages import Area, Defect
from inspector_models.flaw import STOCK_FLAWS, Planted

LENGTH_MM, WIDTH_MM, PITCH_MM = 160, 42, 6
AREA = Area(outline_mm=[(0, 0), (LENGTH_MM, 0), (LENGTH_MM, WIDTH_MM), (0, WIDTH_MM)])
PLANTED = (
    Planted(STOCK_FLAWS["rectangle"], 22.4, 9.3, 70),
    Planted(STOCK_FLAWS["far"], 128.7, 14.6, 115),
    Planted(STOCK_FLAWS["triangle"], 103.2, 32.8, 25),
    Planted(STOCK_FLAWS["combination"], 48.6, 34.1, 150),
)
SECTION_LENGTH_MM, REMANENCE_RADIUS_MM = 80, 50
# Noise alone makes some looks classify a deep triangle as a semioval, so uncertain ones are repeated.
MAX_LOOK_COUNT, MIN_SHAPE_PROBABILITY = 4, 0.999


def run_demo_route(robot: Robot, client: Client) -> None:
    """Drive `robot` over each half of the plate, and look at the defects that `client` reports there.

    A look magnetises the steel, so no look is made near steel that is still to be scanned.
    """
    imaged_ids: set[int] = set()
    track_ys_mm = list(range(0, WIDTH_MM + 1, PITCH_MM))
    for ends_mm, max_look_x_mm in (
        ((0, SECTION_LENGTH_MM), SECTION_LENGTH_MM - REMANENCE_RADIUS_MM),
        ((SECTION_LENGTH_MM, LENGTH_MM), math.inf),
    ):
        for track_index, y_mm in enumerate(track_ys_mm):
            for x_mm in ends_mm[:: -1 if track_index % 2 else 1]:
                robot.move_to(x_mm, y_mm)
        for defect in sorted(client.fetch_defects(), key=lambda defect: -defect.x_mm):
            if defect.status == "active" and defect.x_mm < max_look_x_mm and defect.id not in imaged_ids:
                imaged_ids.add(defect.id)
                _look_until_confident(robot, defect)


def _look_until_confident(robot: Robot, defect: Defect) -> None:
    for _ in range(MAX_LOOK_COUNT):
        # A slot shows best with the field across it.
        image = robot.look_at(defect.x_mm, defect.y_mm, (defect.angle_deg or 0) + 90)
        if not image.error and (
            image.probabilities is None or image.probabilities[image.shape] >= MIN_SHAPE_PROBABILITY
        ):
            return


def grade_match(match: FlawMatch) -> str:
    """Return the demo's grade for `match`: right, wrong shape, no shape, missed or false call."""
    if not match.planted:
        return "false call"
    if not match.defect:
        return "missed"
    expected_shape = match.planted.flaw.shape if match.planted.flaw.side == "near" else None
    if match.defect.shape == expected_shape:
        return "right"
    return "wrong shape" if match.defect.shape else "no shape"
