"""Only results that follow from the rig are checked, because the others depend on the computer."""

import json
import subprocess
from contextlib import ExitStack

import pytest

ADVICE_BY_RING_SETTINGS = {
    "bandwidth = 0, rate_hz = 300": "or less, or raise bandwidth",
    'chip = "hmc5883l", rate_hz = 300': "or less",  # This chip has only one bandwidth.
    "bandwidth = 3, rate_hz = 20": None,
}


@pytest.fixture(scope="module")
def benchmark_processes(command_path, tmp_path_factory):
    """One process per ring setting. They run concurrently, because each takes 4 s of real time."""
    with ExitStack() as stack:
        processes = {}
        for ring_settings in ADVICE_BY_RING_SETTINGS:
            config_path = tmp_path_factory.mktemp("benchmark") / "robot.toml"
            config_path.write_text(f'devices.ring = {{bus = "none", {ring_settings}}}')
            command = [command_path, "benchmark", config_path, "--seconds=4", "--json"]
            processes[ring_settings] = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
        yield processes


@pytest.mark.parametrize(("ring_settings", "advice"), ADVICE_BY_RING_SETTINGS.items())
def test_rate_beyond_the_sensors_limit_is_reported(benchmark_processes, ring_settings, advice):
    process = benchmark_processes[ring_settings]
    result = json.loads(process.communicate()[0])
    rate, *process_loads, total_load = result["measures"]
    assert rate["keeps_up"] == (advice is None)
    assert rate["advice"].endswith(advice) if advice else rate["advice"] is None
    assert all(load["found"] > 0 for load in process_loads)
    assert total_load["found"] == pytest.approx(sum(load["found"] for load in process_loads))
    assert result["keeps_up"] == all(measurement["keeps_up"] for measurement in result["measures"])
    assert process.returncode == (0 if result["keeps_up"] else 1)


def test_image_size_that_the_model_rejects_is_an_error_rather_than_a_fast_result(invoke_inspector, tmp_path):
    config_path = tmp_path / "robot.toml"
    config_path.write_text('devices.yoke.port = "none"\ndevices.camera = {path = "none", width_px = 64}')
    assert "64x676" in invoke_inspector("benchmark", config_path, status=2).stderr
