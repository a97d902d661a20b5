"""The ring's solver against independent solvers and closed-form solutions. Run with -s to see the errors."""

from dataclasses import replace
from functools import cache

import ngsolve as ng
import numpy as np
import pytest
from ngsolve.meshes import MakeStructured2DMesh

from inspector_models.coordinates import SENSOR_ANGLES_DEG, convert_head_to_sensor, rotate_vectors
from inspector_models.flaw import STOCK_FLAWS, Flaw, Planted
from inspector_models.physics.ring.crack import compute_planted_field_ut, load_stock_response, split_flaw
from inspector_models.physics.ring.head_scaling import RADII_FILE, interpolate_stock_head
from inspector_models.physics.ring.response import (
    STOCK_DIR,
    FlawResponse,
    HeadResponse,
    load_stock_flaw,
    load_stock_head,
)
from inspector_models.physics.ring.simulator import RingSimulator
from inspector_models.rig import load_reference_rig
from inspector_models.solver.ring import solve_flaw, solve_head, write_stock_responses
from inspector_models.solver.ring.axisymmetric import build_graded_lines

RIG = load_reference_rig().ring
OTHER_RIG = RIG.model_copy(
    update={
        "plate_thickness_mm": 4.0,
        "plate_mu_r": 350.0,
        "rod_diameter_mm": 7.0,
        "rod_gap_mm": 1.0,
        "coil_inner_diameter_mm": 7.0,
        "coil_outer_diameter_mm": 12.0,
        "coil_bottom_mm": 0.0,
        "coil_top_mm": 22.0,
        "sensor_radius_mm": 14.0,
        "sensor_height_mm": 2.0,
    }
)
MU0_UT_MM_PER_A = 400 * np.pi
NO_AMBIENT = np.zeros(3)
GRID_POSES = np.array([(x, y, 0.0) for x in np.arange(-14, 15.0) for y in np.arange(-14, 15.0)])

# Several tests need the same head or flaw, and each solve takes seconds.
solve_head_cached = cache(solve_head)
solve_flaw_cached = cache(solve_flaw)


def compute_error_percent(actual, expected):
    error = 100 * np.abs(actual - expected).max() / np.abs(expected).max()
    print(f"error {error:.2f} %")
    return error


def simulate_background_ut(simulator, tilt_deg=(0.0, 0.0)):
    liftoff_mm = np.array([simulator.liftoff_mm])
    return simulator.compute_background_ut(liftoff_mm, np.array([tilt_deg]), np.ones(1), np.zeros((1, 3)))[0]


def assert_matches_reference_line(rows, ambient_ut, current_factor):
    first_row = rows[0]
    side = "far" if first_row["side"] == "far" else "near"
    flaw = Flaw(
        "rectangle", *(float(first_row[name]) for name in ("length_mm", "width_mm", "depth_mm")), side
    )
    simulator = RingSimulator(load_stock_head(), first_row["mu_r"], first_row["liftoff_offset_mm"])
    poses = np.zeros((len(rows), 3))
    poses[:, 0], poses[:, 1] = rows["head_x_minus_defect_x_mm"], rows["head_y_minus_defect_y_mm"]
    response = solve_flaw_cached(RIG, flaw, float(first_row["mu_r"]))
    actual = simulator.compute_flaw_field_ut(
        response, 0, 0, first_row["angle_deg"], poses, ambient_ut, current_factor
    )
    expected = np.column_stack([rows[name] for name in rows.dtype.names if name.startswith("d_s")])
    assert compute_error_percent(actual.reshape(expected.shape), expected) < 2


def read_table(path):
    return np.genfromtxt(path, delimiter=",", names=True, dtype=None, encoding="utf-8")


@pytest.mark.parametrize("case", range(1, 8))
def test_slots_match_the_reference(shared_directory, case):
    table = read_table(shared_directory / "reference/ring/reference_lines.csv")
    assert_matches_reference_line(table[table["case"] == case], NO_AMBIENT, current_factor=1.0)


@pytest.mark.parametrize("axis", "xyz")
def test_ambient_leakage_matches_the_reference(shared_directory, axis):
    table = read_table(shared_directory / "reference/ring/ambient_lines.csv")
    rows = table[table[f"ambient_{axis}_uT"] != 0]
    assert_matches_reference_line(
        rows, np.array([rows[0][f"ambient_{component}_uT"] for component in "xyz"]), current_factor=0.0
    )


def solve_flux_function_ut(rig, mu_r, liftoff_mm, hole):
    """Yield a sensor's reading without and with `hole` under the rod, by a flux-function formulation."""
    gap, wall, rod_radius = rig.rod_gap_mm + liftoff_mm, rig.plate_thickness_mm, rig.rod_diameter_mm / 2
    sensor = (rig.sensor_radius_mm, rig.sensor_height_mm + liftoff_mm)
    coil_r = (rig.coil_inner_diameter_mm / 2, rig.coil_outer_diameter_mm / 2)
    coil_z = (gap + rig.coil_bottom_mm, gap + rig.coil_top_mm)
    rod_z = (gap, gap + rig.rod_length_mm)
    hole_z = (-hole.depth_mm, 0) if hole.side == "near" else (-wall, hole.depth_mm - wall)

    def build_mesh_lines(regular, singular):
        return build_graded_lines(
            [*regular, *singular],
            lambda position: 0.02 + 0.6 * min(abs(position - point) for point in singular),
        )

    radii = build_mesh_lines([0, *coil_r, sensor[0], 1e5], [rod_radius, hole.width_mm / 2])
    heights = build_mesh_lines([-1e5, -wall, 0, *coil_z, 1e5], [*rod_z, *hole_z])
    nx, ny = len(radii) - 1, len(heights) - 1
    mesh = MakeStructured2DMesh(
        nx=nx, ny=ny, mapping=lambda x, y: (radii[round(x * nx)], heights[round(y * ny)])
    )

    def build_box_indicator(r, z):
        return ng.IfPos((ng.x - r[0]) * (r[1] - ng.x), ng.IfPos((ng.y - z[0]) * (z[1] - ng.y), 1, 0), 0)

    space = ng.H1(mesh, order=4, dirichlet=".*")
    trial, test = space.TnT()
    density = -MU0_UT_MM_PER_A * rig.coil_ampere_turns / (np.ptp(coil_r) * np.ptp(coil_z))
    load = ng.LinearForm(density * build_box_indicator(coil_r, coil_z) * test * ng.dx).Assemble()
    plate = build_box_indicator((0, np.inf), (-wall, 0))
    for steel in (plate, plate - build_box_indicator((0, hole.width_mm / 2), hole_z)):
        mu = 1 + (mu_r - 1) * steel + (rig.rod_mu_r - 1) * build_box_indicator((0, rod_radius), rod_z)
        energy = ng.grad(trial) * ng.grad(test) / (mu * ng.x) * ng.dx(bonus_intorder=2)
        matrix = ng.BilinearForm(energy, symmetric=True).Assemble().mat
        flux = ng.GridFunction(space)
        flux.vec.data = matrix.Inverse(space.FreeDofs(), inverse="sparsecholesky") * load.vec
        by_r, by_z = ng.grad(flux)(mesh(*sensor))
        yield np.array([0, by_z, by_r]) / sensor[0]


@pytest.mark.parametrize(
    ("rig", "mu_r", "liftoff_mm", "hole"),
    [
        (RIG, 200.0, 0.0, Flaw("hole", 2.0, 2.0, 1.0)),
        (RIG, 200.0, 0.0, Flaw("hole", 4.0, 4.0, 1.0)),
        (RIG, 200.0, -0.25, Flaw("hole", 1.0, 1.0, 1.0)),
        (RIG, 120.0, -0.2, Flaw("hole", 3.0, 3.0, 1.5, side="far")),
        (OTHER_RIG, 280.0, 0.4, Flaw("hole", 3.0, 3.0, 4.0)),
        (OTHER_RIG, 500.0, -0.3, Flaw("hole", 6.0, 6.0, 3.0, side="far")),
    ],
)
def test_hole_under_the_rod_matches_a_direct_solution(rig, mu_r, liftoff_mm, hole):
    simulator = RingSimulator(load_stock_head() if rig is RIG else solve_head_cached(rig), mu_r, liftoff_mm)
    sound_ut, holed_ut = solve_flux_function_ut(rig, mu_r, liftoff_mm, hole)
    assert compute_error_percent(simulate_background_ut(simulator), sound_ut) < 0.3

    response = solve_flaw(rig, hole, mu_r)
    actual = simulator.compute_flaw_field_ut(response, 0, 0, 0, np.zeros((1, 3)), NO_AMBIENT)
    assert compute_error_percent(actual, holed_ut - sound_ut) < 2


def compute_mirrored_coil_field_ut(rig, tilt_deg):
    """Apply the Biot-Savart law to an air-core coil and to its image in a tilted half space of steel."""
    about_x, about_y = np.radians(tilt_deg)
    normal = np.array([-about_y, about_x, 1.0]) / np.sqrt(1 + about_x**2 + about_y**2)
    steps = (np.arange(24) + 0.5) / 24
    radius, height, angle = np.meshgrid(
        np.interp(steps, [0, 1], [rig.coil_inner_diameter_mm / 2, rig.coil_outer_diameter_mm / 2]),
        np.interp(steps, [0, 1], [rig.coil_bottom_mm, rig.coil_top_mm]) + rig.rod_gap_mm,
        2 * np.pi * steps,
    )
    points_mm = np.stack([radius * np.cos(angle), radius * np.sin(angle), height], axis=-1).reshape(-1, 3)
    current_elements = np.cross(points_mm, [0, 0, 1]) * 2 * np.pi * rig.coil_ampere_turns / len(points_mm)
    sensors = np.insert(
        rotate_vectors([rig.sensor_radius_mm, 0], SENSOR_ANGLES_DEG), 2, rig.sensor_height_mm, axis=1
    )
    image = (np.eye(3) - 2 * np.outer(normal, normal), (rig.plate_mu_r - 1) / (rig.plate_mu_r + 1))
    field = np.zeros_like(sensors)
    for mirror, strength in ((np.eye(3), 1.0), image):
        offsets = sensors[:, None] - points_mm @ mirror
        contributions = (
            np.cross(current_elements @ mirror, offsets)
            / np.linalg.norm(offsets, axis=-1, keepdims=True) ** 3
        )
        field += strength * MU0_UT_MM_PER_A / (4 * np.pi) * contributions.sum(axis=1)
    return convert_head_to_sensor(field)


def test_tilted_coil_matches_the_method_of_images(monkeypatch):
    # The background needs only azimuthal orders 0 and 1. Higher orders affect only the signals of flaws.
    monkeypatch.setattr("inspector_models.solver.ring.head.AZIMUTHAL_ORDER_COUNT", 2)
    rig = RIG.model_copy(update={"rod_mu_r": 1.000001, "plate_thickness_mm": 100.0})
    simulator = RingSimulator(solve_head(rig), rig.plate_mu_r, 0.0)
    level_ut = compute_mirrored_coil_field_ut(rig, (0, 0))
    assert compute_error_percent(simulate_background_ut(simulator), level_ut) < 0.3
    tilt_deg = (0.03, -0.05)
    change_ut = simulate_background_ut(simulator, tilt_deg) - simulate_background_ut(simulator)
    assert compute_error_percent(change_ut, compute_mirrored_coil_field_ut(rig, tilt_deg) - level_ut) < 1


def solve_or_interpolate_head(rig):
    """Solve the reference head, and take those with other ring radii from the shipped table."""
    return (
        solve_head(rig) if rig == RIG else interpolate_stock_head(rig.sensor_radius_mm / RIG.sensor_radius_mm)
    )


def test_shipped_responses_match_the_solver(tmp_path, monkeypatch):
    monkeypatch.setattr("inspector_models.solver.ring.solve_head", solve_or_interpolate_head)
    monkeypatch.setattr("inspector_models.solver.ring.solve_flaw", solve_flaw_cached)
    write_stock_responses(tmp_path)
    solved = RingSimulator(HeadResponse.load(tmp_path / "head.npz"), RIG.plate_mu_r, 0.1)
    shipped = RingSimulator(load_stock_head(), RIG.plate_mu_r, 0.1)
    solved_ut, shipped_ut = (simulate_background_ut(simulator, (0.1, 0.2)) for simulator in (solved, shipped))
    assert compute_error_percent(solved_ut, shipped_ut) < 0.01
    scan = (0.3, 0.1, 20.0, GRID_POSES, np.array([20.0, -30.0, 35.0]))
    for name in (name + suffix for name, flaw in STOCK_FLAWS.items() for suffix in split_flaw(flaw)):
        solved_ut = solved.compute_flaw_field_ut(FlawResponse.load(tmp_path / f"{name}.npz"), *scan)
        shipped_ut = shipped.compute_flaw_field_ut(load_stock_flaw(name), *scan)
        assert compute_error_percent(solved_ut, shipped_ut) < 0.5
    with np.load(tmp_path / RADII_FILE) as written_table, np.load(STOCK_DIR / RADII_FILE) as shipped_table:
        for name, expected in shipped_table.items():
            assert compute_error_percent(written_table[name], expected) < 0.5


def test_chain_of_slots_matches_a_crack_solved_in_one_piece():
    crack = replace(STOCK_FLAWS["crack"], length_mm=30.0)
    simulator, poses = RingSimulator(load_stock_head(), RIG.plate_mu_r, 0.0), GRID_POSES[::3] * (1.5, 1, 0)
    single_piece_ut = simulator.compute_flaw_field_ut(
        solve_flaw(RIG, crack, RIG.plate_mu_r), 0, 0, 0, poses, NO_AMBIENT
    )
    chained_ut = compute_planted_field_ut(
        simulator, load_stock_response("crack"), Planted(crack, 0, 0, 0), poses, NO_AMBIENT
    )
    assert np.linalg.norm(chained_ut - single_piece_ut) < 0.08 * np.linalg.norm(single_piece_ut)


@pytest.mark.parametrize("flaw", [Flaw("rectangle", 5, 0.2, 2.1), Flaw("rectangle", 5, 0, 1)])
def test_invalid_flaw_is_rejected(flaw):
    with pytest.raises(ValueError, match="within the 2 mm wall"):
        solve_flaw(RIG, flaw, 200.0)
