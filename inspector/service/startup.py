"""Starts the service and connects its parts, then stops it in an order that leaves the coils off."""

import gc
import signal
import tempfile
import threading
import uuid
from contextlib import AbstractContextManager, ExitStack, closing
from pathlib import Path
from socket import socket
from typing import Any

from inspector.atomic_io import SERVICE_LOCK_FILE_NAME, acquire_write_lock
from inspector.config.schema import Config
from inspector.messages.recorded import RECORDING_SCHEMAS
from inspector.service.coils.look_coordinator import LookCoordinator
from inspector.service.coils.manager import CoilManager
from inspector.service.coils.shutdown import switch_coils_off
from inspector.service.command_handler import CommandHandler
from inspector.service.device_factories import DeviceFactories
from inspector.service.event_loop import EventLoop
from inspector.service.health import HealthReporter
from inspector.service.ipc.channel import (
    ASSESSMENT,
    CAMERA,
    MAIN,
    RECORDER,
    RING,
    YOKE,
    IpcChannel,
    open_reading_sockets,
)
from inspector.service.ipc.recording_buffer import RecordingBuffer
from inspector.service.jobs.manager import JobManager
from inspector.service.jobs.pose_receiver import PoseReceiver
from inspector.service.network.control_server import ControlServer
from inspector.service.network.publisher import Publisher
from inspector.service.supervisor import ChildProcess
from inspector.service.workers.entry_point import STOP_SIGNALS

SWITCH_OFF_TIMEOUT_S = 3.0


def run_service(
    config: Config, device_factories: DeviceFactories, background_context: AbstractContextManager[None]
) -> None:
    """Run the service of `config` on the devices of `device_factories`, until SIGINT, SIGTERM or SIGHUP.

    It forks, so the caller must start any threads in `background_context`, which is entered afterwards.
    """
    stop_event = threading.Event()
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, lambda *_: stop_event.set())
    run_id = uuid.uuid4().hex[:12]
    devices, service = config.devices, config.service
    with ExitStack() as stack:
        stack.enter_context(acquire_write_lock(service.jobs_dir / SERVICE_LOCK_FILE_NAME, blocking=False))
        socket_directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="inspector-")))
        channel = stack.enter_context(closing(IpcChannel(socket_directory, MAIN)))
        children: dict[str, ChildProcess] = {}
        stack.callback(_stop_children, children, config, device_factories)

        def start_child(name: str, target: str, *arguments: Any, use_fork: bool = True) -> None:
            children[name] = ChildProcess(channel, name, target, *arguments, use_fork=use_fork)

        # The guards start first, because a supply stays on when its host dies, and any later step may fail.
        # A forked guard would have this process's command line, so `pkill -9 -f` would kill it too.
        guard_arguments = (devices, service.jobs_dir, device_factories.open_serial)
        for coil_name in devices.get_supplies():
            start_child(coil_name, "coil_guard:run_coil_guard", *guard_arguments, use_fork=False)
        gc.freeze()  # a garbage collection would write to every memory page, and so end their sharing
        ring_socket, reading_socket = map(stack.enter_context, open_reading_sockets())
        if devices.ring:
            start_child(RING, "ring:run_ring_worker", ring_socket, devices.ring, device_factories.open_bus)
        if devices.camera:
            start_child(CAMERA, "camera:run_camera_worker", devices.camera, device_factories.open_capture)
        start_child(ASSESSMENT, "assessment:run_assessment_worker", config, run_id)
        quota_bytes = service.recordings_quota_bytes
        start_child(
            RECORDER, "recorder:run_recorder", service.jobs_dir, quota_bytes, run_id, RECORDING_SCHEMAS
        )

        publisher = stack.enter_context(closing(Publisher(service.publish, service.keys, run_id)))
        control_server = stack.enter_context(closing(ControlServer(service.control, service.keys)))
        stack.enter_context(background_context)
        event_loop = _build_event_loop(
            config, device_factories, channel, reading_socket, children, publisher, control_server
        )
        event_loop.run_until_stopped(stop_event)


def _build_event_loop(
    config: Config,
    device_factories: DeviceFactories,
    channel: IpcChannel,
    reading_socket: socket,
    children: dict[str, ChildProcess],
    publisher: Publisher,
    control_server: ControlServer,
) -> EventLoop:
    poses = PoseReceiver()
    recording_buffer = RecordingBuffer(channel)
    jobs = JobManager(config, channel, poses.odometry, publisher, recording_buffer)
    coils = CoilManager(config, channel, device_factories.open_serial)
    looks = None
    if yoke := config.devices.yoke:
        looks = LookCoordinator(
            channel, coils.leases[YOKE], yoke, config.devices.camera, jobs, poses, children
        )
    health = HealthReporter(
        children,
        jobs,
        coils,
        poses,
        control_server,
        publisher,
        recording_buffer,
        device_factories.wall_clock_ns,
    )
    command_handler = CommandHandler(
        run_id=publisher.run_id,
        channel=channel,
        children=children,
        control_server=control_server,
        jobs=jobs,
        coils=coils,
        poses=poses,
        looks=looks,
        health=health,
    )
    return EventLoop(
        channel=channel,
        reading_socket=reading_socket,
        children=children,
        control_server=control_server,
        command_handler=command_handler,
        jobs=jobs,
        coils=coils,
        looks=looks,
        health=health,
        recording_buffer=recording_buffer,
    )


def _stop_children(
    children: dict[str, ChildProcess], config: Config, device_factories: DeviceFactories
) -> None:
    """Stop every worker. If a guard does not exit cleanly, switch the supplies off from this process."""
    for child in children.values():
        child.request_stop()
    try:
        clean_exits = [
            name in children and children[name].wait_for_exit() for name in config.devices.get_supplies()
        ]
        if not all(clean_exits):
            switch_coils_off(config, device_factories.open_serial, SWITCH_OFF_TIMEOUT_S)
    finally:
        for child in children.values():
            child.wait_for_exit()
