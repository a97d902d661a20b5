import shutil

import pytest

from inspector.config.loader import load_config
from inspector_models.bundle import Bundle, find_bundle_directory
from inspector_models.errors import InputError
from inspector_models.rig import load_reference_rig

RING_TABLE = '[devices.ring]\nbus = "absent-bus"\n'
CAMERA_TABLES = '[devices.yoke]\nport = "absent-port"\n[devices.camera]\npath = "absent-camera"\n'


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (RING_TABLE + "rate_hs = 50", "devices.ring.rate_hs: unknown key"),
        (RING_TABLE + "[servce]", "servce: unknown key"),
        (RING_TABLE + "[rig.ring]\nrod_gap_mm = nan", "rig.ring.rod_gap_mm"),
        (
            RING_TABLE + "rate_hz = 5,5",
            "(at line 3, column 12): 'rate_hz = 5,5'; write key = value, with decimal points",
        ),
        (RING_TABLE + "rate_hz =\u00a050", "'rate_hz =\\xa050'"),
        (RING_TABLE + "chip = \u201chmc5883l\u201d", "straight quotes"),
        (RING_TABLE + "Rate_Hz = 50", "Rate_Hz: unknown key (keys are in lower case)"),
        ('[devices.ring]\nbus = ""', "devices.ring.bus"),
        (RING_TABLE + '[service]\ncontrol = "tcp://0.0.0.0:5556"', "other computers can reach"),
        (RING_TABLE + '[service]\npixels = "tcp://*:5557"', "other computers can reach"),
        (RING_TABLE + 'axes = ["+x", "+y", "+z"]', "left-handed MMC5983MA"),
        (RING_TABLE + 'chip = "hmc5883l"\naxes = ["+y", "+x", "+z"]', "right-handed HMC5883L"),
        (RING_TABLE + 'chip = "mlx90393"\nbroadcast = true', "broadcast is impossible"),
        (RING_TABLE + '[devices.yoke]\nport = "p"\nmax_duty = 0.01', "no look could start"),
        ('[devices.camera]\npath = "absent-camera"', "a camera needs [devices.yoke]"),
        ("", "name [devices.ring], [devices.camera] or both"),
        (None, "No such file"),
    ],
)
def test_invalid_config_gives_one_error_line_with_the_key_or_line(
    invoke_inspector, tmp_path, text, expected_message
):
    path = tmp_path / "robot.toml"
    if text is not None:
        path.write_text(text)
    (line,) = invoke_inspector("run", path, status=2).stderr.splitlines()
    assert line.startswith(f"error: {path}: ")
    assert expected_message in line


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (CAMERA_TABLES + "width_px = 9000\nheight_px = 9000", "limit of 64 megapixels"),
        (CAMERA_TABLES + "width_px = 4000\num_per_px = 100", "expected at most 200 mm, got 400 mm"),
        (CAMERA_TABLES + "um_per_px = 0.02", "camera.um_per_px"),
        (CAMERA_TABLES + "frames_per_s = 1e9", "camera.frames_per_s"),
        (RING_TABLE + "offset_mm = [1e300, 0]", "ring.offset_mm"),
        ("service.recordings_quota_mb = 1e305", "recordings_quota_mb"),
        ('service.control = "ipc://c"\nservice.publish = "tcp://127.0.0.1:70000"', "a port over 65535"),
        (f'service.ring_model = "{"a" * 300}"', "File name too long"),
        ("a = " + "[" * 5000, "too many digits or brackets"),
        ("a = " + "1" * 5000, "too many digits or brackets"),
        ("".join(f"key{number} = 1\n" for number in range(500)), "key9: unknown key; and 490 more$"),
    ],
    ids=lambda text: text[-30:],
)
def test_extreme_setting_is_rejected_by_name(tmp_path, text, expected_message):
    (tmp_path / "robot.toml").write_text(text)
    with pytest.raises(InputError, match=expected_message):
        load_config(tmp_path / "robot.toml")


def test_file_overrides_only_its_keys_and_its_paths_are_relative_to_it(tmp_path):
    (tmp_path / "robot.toml").write_text('\ufeff[rig.ring]\nrod_gap_mm = 1\n[service]\njobs_dir = "jobs"')
    config = load_config(tmp_path / "robot.toml")
    assert config.rig.ring == load_reference_rig().ring.model_copy(update={"rod_gap_mm": 1})
    assert config.service.jobs_dir == tmp_path / "jobs"


def test_model_for_another_rig_is_rejected_with_the_training_command():
    with pytest.raises(InputError, match=r"got sensor_radius_mm = 14.*inspector train ring"):
        Bundle("default", load_reference_rig().ring.model_copy(update={"sensor_radius_mm": 14}))


@pytest.mark.parametrize("name", ["model.onnx", "manifest.json", "check.npz"])
def test_corrupt_model_file_is_rejected_by_name(tmp_path, name):
    bundle_directory = shutil.copytree(find_bundle_directory("ring", "default"), tmp_path / "model")
    (bundle_directory / name).write_bytes((bundle_directory / name).read_bytes()[:-40])
    with pytest.raises(InputError, match=name):
        Bundle(str(bundle_directory), load_reference_rig().ring)
