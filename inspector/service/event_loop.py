"""The main process's event loop: it dispatches readings, workers' messages, commands and a periodic tick."""

import gc
import threading
import time
from dataclasses import dataclass, field
from socket import socket

import zmq

from inspector.errors import ServiceError
from inspector.service.coils.look_coordinator import LookCoordinator
from inspector.service.coils.manager import CoilManager
from inspector.service.command_handler import CommandHandler
from inspector.service.health import HealthReporter
from inspector.service.ipc import messages
from inspector.service.ipc.channel import ASSESSMENT, CAMERA, RING, YOKE, IpcChannel, receive_readings
from inspector.service.ipc.recording_buffer import RecordingBuffer
from inspector.service.jobs.manager import JobManager
from inspector.service.network.control_server import ControlServer
from inspector.service.supervisor import ChildProcess
from inspector.service.systemd import Watchdog, notify_systemd

TICK_PERIOD_NS = 100_000_000
TICK_SLACK_NS = 15_000_000  # how long a tick may wait for the next reading
# The messages that are still handled during shutdown.
SHUTDOWN_MESSAGE_TYPES = (
    messages.Heartbeat,
    messages.StorageStatus,
    messages.ResultsSaved,
    messages.MapUpdate,
    messages.JobClosed,
    messages.Response,
    messages.FatalError,
)


@dataclass(frozen=True, kw_only=True)
class EventLoop:
    """Drives the service's parts from one thread. `looks` is None on a robot without a yoke."""

    channel: IpcChannel[messages.MainMessage]
    reading_socket: socket
    children: dict[str, ChildProcess]
    control_server: ControlServer
    command_handler: CommandHandler
    jobs: JobManager
    coils: CoilManager
    looks: LookCoordinator | None
    health: HealthReporter
    recording_buffer: RecordingBuffer
    watchdog: Watchdog = field(default_factory=Watchdog)

    def run_until_stopped(self, stop_event: threading.Event) -> None:
        """Serve until `stop_event` is set, then end the job. Raise `ServiceError` if that is not stored."""
        poller = zmq.Poller()
        poller.register(self.channel.receive_socket, zmq.POLLIN)
        poller.register(self.control_server.socket, zmq.POLLIN)
        poller.register(self.reading_socket, zmq.POLLIN)
        gc.freeze()  # a garbage collection over all loaded objects would delay several readings
        next_tick_ns, has_just_read = 0, False
        while not stop_event.is_set():
            # A tick that starts directly after a reading ends before the next reading arrives.
            if (now_ns := time.monotonic_ns()) >= next_tick_ns + (0 if has_just_read else TICK_SLACK_NS):
                next_tick_ns = max(next_tick_ns + TICK_PERIOD_NS, now_ns + TICK_PERIOD_NS // 2)
                self._run_tick()
            timeout_ms = max(next_tick_ns + TICK_SLACK_NS - time.monotonic_ns(), 0) // 1_000_000 + 1
            ready_sockets = dict(poller.poll(timeout_ms))
            # Each source is served in turn, so that a flood of commands cannot delay the readings.
            if has_just_read := self.reading_socket.fileno() in ready_sockets:
                self._receive_readings()
            if self.channel.receive_socket in ready_sockets:
                self._handle_message(self.channel.receive_message())
            if self.control_server.socket in ready_sockets and (
                received := self.control_server.receive_command()
            ):
                self.command_handler.handle_command(*received)
        self._shut_down()

    def _receive_readings(self) -> None:
        for reading in receive_readings(self.reading_socket):
            assert self.jobs.detection_stream
            if reading.has_new_offsets:  # the background model does not hold for the new offsets
                self.jobs.flush_detection(reading.t_ns - 1)
            self.jobs.detection_stream.add_reading(reading, self.coils.check_reading(reading))

    def _handle_message(self, message: messages.MainMessage) -> None:
        match message:
            case messages.Heartbeat(process_name):
                if self.children[process_name].record_heartbeat(message):
                    self.health.report_health(time.monotonic_ns())
            case messages.CoilReport(coil_name):
                self.coils.leases[coil_name].handle_report(message)
                if self.looks and coil_name == YOKE:
                    self.looks.handle_coil_report()
            case messages.FrameCaptured():
                assert self.looks
                self.looks.handle_frame(message)
            case messages.Response(reply_address, packed_reply):
                self.jobs.assessment_queue.complete_request(reply_address)
                self.control_server.send_packed_reply(reply_address, packed_reply)
            case messages.Refusal(reply_address, error_message, code):
                self.jobs.assessment_queue.complete_request(reply_address)
                self.control_server.send_refusal(reply_address, error_message, code=code)
            case messages.FatalError(error):
                raise error
            case _:
                self.jobs.handle_message(message)  # which raises for an unknown message

    def _run_tick(self) -> None:
        # After a stall of this process the workers only appear silent, so their messages are read first.
        self._receive_readings()
        for message in self.channel.receive_pending():
            self._handle_message(message)
        now_ns = time.monotonic_ns()
        self._supervise_children(now_ns)
        if self.looks:
            self.looks.update_look(now_ns)
        self.coils.update_coils(now_ns)
        has_ring_failed = RING in self.children and self.children[RING].get_health(now_ns).state == "failed"
        self.jobs.submit_detections(now_ns, flush=has_ring_failed)
        self.health.report_health(now_ns)
        self.recording_buffer.flush_batches()
        # The scanning instrument sends a heartbeat after a reading, or to report why it has none.
        scanning_worker = self.children[RING if RING in self.children else CAMERA]
        heartbeats_ns = [child.heartbeat_ns for child in self.children.values()]
        self.watchdog.report_progress(heartbeats_ns, scanning_worker.heartbeat_ns)

    def _supervise_children(self, now_ns: int) -> None:
        for name, child in self.children.items():
            if name in self.coils.leases:
                self.coils.supervise_guard(child, now_ns)
            elif not child.check_alive(now_ns) and child.is_restart_allowed(now_ns):
                child.restart_process()
                for reply_address in self.jobs.assessment_queue.resend_tasks() if name == ASSESSMENT else ():
                    self.control_server.send_refusal(
                        reply_address,
                        "the assessment process was restarted",
                        code="service_restarted",
                        retry=True,
                    )

    def _shut_down(self) -> None:
        """End the job, and publish its last results once they are stored."""
        notify_systemd("STOPPING=1")
        if self.looks:
            self.looks.abort_look("the service stopped during the look")
        self.jobs.end_job(None, time.monotonic_ns())
        if self.looks:
            self.looks.update_look(time.monotonic_ns())
        self.children[ASSESSMENT].request_stop()
        is_stored = self.children[ASSESSMENT].wait_for_exit()
        for message in self.channel.receive_pending(timeout_s=0.1):
            # The worker may have been killed during a long reply, after it had stored everything.
            if isinstance(message, messages.JobClosed) and message.job_id == self.jobs.latest_job_id:
                is_stored |= self.jobs.storage_health.state == "ok"
            if isinstance(message, SHUTDOWN_MESSAGE_TYPES):
                self._handle_message(message)
        self.health.report_health(time.monotonic_ns())
        self.recording_buffer.flush_batches()
        if not is_stored:
            raise ServiceError(
                f"the end of the job {self.jobs.latest_job_id} could not be stored", code="storage_failed"
            )
