"""Messages of release 0.1.0 are still valid, and their schemas have at most gained keys."""

import subprocess
import sys

import pytest

from inspector import messages
from inspector.messages import COMMAND_ADAPTER, TOPICS, Envelope, Reply

RESULT_TYPES = {
    "about": messages.About,
    "end_job": messages.JobResult,
    "fetch_coverage": messages.Coverage,
    "fetch_map": messages.MapCells,
    "fetch_summary": messages.JobSummary,
}
# The released client rejects unknown keys in these.
CLOSED_RECORDS = {
    "job_summary": ["JobPlan", "Area"],
    "about": ["Calibration", "RingCalibration", "PoseCalibration", "CameraCalibration"],
}


@pytest.mark.parametrize("topic", ["cell", "readings", "map", "defect", "image", "health"])
def test_published_message_is_read_in_full(topic, read_sample, assert_extends):
    message = read_sample("topics.json")[topic]
    envelope, record = Envelope.model_validate(message), TOPICS[topic].model_validate(message)
    assert_extends(envelope.model_dump() | record.model_dump(mode="json"), message)


def test_every_command_and_reply_is_read_in_full(read_sample, assert_extends):
    exchanges = read_sample("commands.json")
    released_operations = read_sample("schemas.json")["command"]["discriminator"]["mapping"].keys()
    assert {exchange["command"]["op"] for exchange in exchanges.values()} == released_operations
    for name, exchange in exchanges.items():
        command, reply = exchange["command"], exchange["reply"]
        assert_extends(COMMAND_ADAPTER.validate_python(command).model_dump(mode="json"), command)
        if name != "pose":
            assert_extends(Reply.model_validate(reply).model_dump(), reply)
        if name in RESULT_TYPES:
            result = RESULT_TYPES[name].model_validate(reply["result"]).model_dump(mode="json")
            assert_extends(
                {"job": None, "previous_job": None, "more": None} | result,
                reply["result"],
                {"job", "previous_job"},
            )


def test_schemas_keep_every_name_type_and_limit(read_sample, assert_extends):
    assert_extends(messages.build_json_schemas(), read_sample("schemas.json"))


def test_plan_area_and_calibration_gain_no_keys(read_sample):
    schemas, released_schemas = messages.build_json_schemas(), read_sample("schemas.json")
    for schema_name, record_names in CLOSED_RECORDS.items():
        for record_name in record_names:
            released = released_schemas[schema_name]["$defs"][record_name]
            assert released["additionalProperties"] is False
            keys = schemas[schema_name]["$defs"][record_name]["properties"].keys()
            assert keys == released["properties"].keys(), f"send new data beside {record_name}, not inside it"


def test_client_and_messages_import_no_configuration_driver_or_numpy():
    code = "import sys, inspector.client, inspector.messages.reasons; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "inspector.messages.calibration" in modules
    assert not [
        name for name in modules if name.startswith(("inspector.config", "inspector_drivers", "numpy"))
    ]
