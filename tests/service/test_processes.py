"""Messages and locks between the service's processes."""

import subprocess
import sys
from contextlib import ExitStack, closing
from dataclasses import fields
from functools import partial

import pytest

from inspector.atomic_io import acquire_write_lock
from inspector.bench.plate import Plate
from inspector.config.schema import Config
from inspector.errors import ServiceError
from inspector.messages.recorded import RECORDING_SCHEMAS
from inspector.pipeline.odometry import Odometry
from inspector.service.event_loop import EventLoop
from inspector.service.ipc.channel import (
    ASSESSMENT,
    CAMERA,
    MAIN,
    RECORDER,
    RING,
    IpcChannel,
    open_reading_sockets,
)
from inspector.service.ipc.messages import Lease, Resume, SequencedMessage, Stop
from inspector.service.ipc.recording_buffer import RecordingBuffer
from inspector.service.jobs.manager import JobManager
from inspector.service.workers.assessment import AssessmentWorker
from inspector.service.workers.camera import run_camera_worker
from inspector.service.workers.recorder import run_recorder
from inspector.service.workers.ring import run_ring_worker

MISDIRECTED_MESSAGE = Lease(token=1, current_a=0.0, expires_ns=0)  # only a coil guard accepts it
FORK_WITHIN_THE_LOCK = """
import os, pathlib, sys
from inspector.atomic_io import acquire_write_lock
with acquire_write_lock(pathlib.Path(sys.argv[1]), blocking=False):
    if os.fork() == 0:
        print("forked", flush=True)
        sys.stdin.read()
    os._exit(0)
"""


@pytest.fixture
def config(tmp_path):
    devices = {"ring": {"bus": "emulated"}, "camera": {"path": "emulated"}, "yoke": {"port": "none"}}
    service = {"jobs_dir": tmp_path, "pixels": f"ipc://{tmp_path}/pixels"}
    return Config.model_validate({"devices": devices, "service": service})


@pytest.fixture
def open_channel(tmp_path_factory):
    socket_directory = tmp_path_factory.mktemp("ipc")
    with ExitStack() as stack:
        yield lambda name: stack.enter_context(closing(IpcChannel(socket_directory, name)))


def assert_unknown_message_error(function, receiver):
    with pytest.raises(ServiceError, match=f"the {receiver} process .* Lease") as error:
        function()
    assert error.value.code == "unknown_message"


@pytest.mark.parametrize("receiver", [RING, CAMERA, RECORDER])
def test_worker_raises_for_an_unknown_message(config, open_channel, tmp_path, monkeypatch, receiver):
    monkeypatch.setattr("gc.freeze", lambda: None)
    plate, channel = Plate.create(tmp_path, (), config.devices, seed=0), open_channel(receiver)
    main_channel = open_channel(MAIN)
    main_channel.receive_pending()  # binds its socket, so that closing the worker's channel does not linger
    main_channel.send_message(receiver, MISDIRECTED_MESSAGE)
    send_socket, receive_socket = open_reading_sockets()
    workers = {
        RING: partial(run_ring_worker, channel, send_socket, config.devices.ring, plate.open_bus),
        CAMERA: partial(run_camera_worker, channel, config.devices.camera, plate.open_capture),
        RECORDER: partial(run_recorder, channel, tmp_path, 10**9, "run", RECORDING_SCHEMAS),
    }
    with send_socket, receive_socket:
        assert_unknown_message_error(workers[receiver], receiver)


def test_assessment_worker_raises_for_an_unknown_message_or_task(config, open_channel):
    config = config.model_copy(update={"devices": config.devices.model_copy(update={"camera": None})})
    with closing(AssessmentWorker(open_channel(ASSESSMENT), config, "run")) as worker:
        worker.handle_message(Resume([]))
        for message in (MISDIRECTED_MESSAGE, SequencedMessage(1, MISDIRECTED_MESSAGE, 0)):
            assert_unknown_message_error(partial(worker.handle_message, message), ASSESSMENT)


def test_main_process_raises_for_an_unknown_message(config, open_channel):
    channel = open_channel(MAIN)
    open_channel(ASSESSMENT).receive_pending()
    jobs = JobManager(config, channel, Odometry(), None, RecordingBuffer(channel))
    event_loop = EventLoop(**dict.fromkeys(field.name for field in fields(EventLoop)) | {"jobs": jobs})
    assert_unknown_message_error(partial(event_loop._handle_message, MISDIRECTED_MESSAGE), MAIN)


def test_channel_consumes_a_stop_message(open_channel):
    channel = open_channel(RING)
    open_channel(MAIN).send_message(RING, Stop())
    assert channel.is_running()
    assert (channel.receive_pending(timeout_s=10), channel.is_running()) == ([], False)


def test_child_that_outlives_the_service_does_not_keep_its_lock(tmp_path):
    command = [sys.executable, "-c", FORK_WITHIN_THE_LOCK, tmp_path / "lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as service:
        assert service.stdout.readline() == b"forked\n"
        assert service.wait() == 0
        with acquire_write_lock(tmp_path / "lock", blocking=False):
            pass
