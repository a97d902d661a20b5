"""At-least-once delivery of tasks to the assessment worker, which may die and be replaced."""

import time
from collections import deque
from itertools import count

from inspector.service.ipc.channel import ASSESSMENT, MAX_QUEUE_LENGTH, IpcChannel
from inspector.service.ipc.messages import (
    AssessmentTask,
    CloseJob,
    DetectionBatch,
    FetchRequest,
    FunctionCheckRequest,
    OpenJob,
    ReplyAddress,
    Resume,
    SequencedMessage,
    TrajectoryUpdate,
)

MAX_LAG_NS = 10_000_000_000


class AssessmentQueue:
    """Sends tasks over `channel`, and retains each one until the assessment worker acknowledges it."""

    def __init__(self, channel: IpcChannel) -> None:
        self.dropped_count = 0
        self.pending_requests: list[ReplyAddress] = []  # clients' requests that have no reply yet
        self._channel = channel
        self._sequence_numbers = count(1)
        self._unacknowledged: deque[SequencedMessage] = deque()
        self._setup_tasks: list[AssessmentTask] = []  # acknowledged, but a replacement worker needs them too
        self._suspect_sequence_number = 0  # of the oldest unacknowledged task when the last worker died
        channel.send_message(ASSESSMENT, Resume([]))

    def is_lagging(self, now_ns: int) -> bool:
        """Return whether a task has been unacknowledged for more than `MAX_LAG_NS` at `now_ns`."""
        return bool(self._unacknowledged) and now_ns - self._unacknowledged[0].sent_ns > MAX_LAG_NS

    def submit_task(self, task: AssessmentTask) -> None:
        """Send `task`. If the queue is half full, track data is dropped, and that track becomes a gap."""
        is_track_data = isinstance(task, DetectionBatch | TrajectoryUpdate)
        if is_track_data and len(self._unacknowledged) >= MAX_QUEUE_LENGTH // 2:
            self.dropped_count += 1
            return
        if reply_address := _get_reply_address(task):
            self.pending_requests.append(reply_address)
        message = SequencedMessage(next(self._sequence_numbers), task, time.monotonic_ns())
        self._unacknowledged.append(message)
        self._channel.send_message(ASSESSMENT, message)

    def acknowledge_tasks(self, sequence_number: int) -> None:
        """Release every task up to and including `sequence_number`."""
        while self._unacknowledged and self._unacknowledged[0].sequence_number <= sequence_number:
            task = self._unacknowledged.popleft().task
            if isinstance(task, OpenJob):
                self._setup_tasks = [task._replace(reply_address=None)]
            elif isinstance(task, CloseJob):
                self._setup_tasks[1:] = [CloseJob(None)]

    def complete_request(self, reply_address: ReplyAddress) -> None:
        """Record that the request from `reply_address` has had its reply."""
        if reply_address in self.pending_requests:
            self.pending_requests.remove(reply_address)

    def resend_tasks(self) -> list[ReplyAddress]:
        """Send the retained tasks to a replacement worker, except one at which two workers in a row died.

        Return the requests that the old worker accepted and that will now never get a reply.
        """
        if self._unacknowledged and self._unacknowledged[0].sequence_number == self._suspect_sequence_number:
            self.dropped_count += 1
            self.acknowledge_tasks(self._suspect_sequence_number)
        self._suspect_sequence_number = self._unacknowledged[0].sequence_number if self._unacknowledged else 0
        self._channel.send_message(ASSESSMENT, Resume(self._setup_tasks))
        for message in self._unacknowledged:
            self._channel.send_message(ASSESSMENT, message)
        resent_requests = [_get_reply_address(message.task) for message in self._unacknowledged]
        lost_requests = [address for address in self.pending_requests if address not in resent_requests]
        self.pending_requests = [address for address in self.pending_requests if address in resent_requests]
        return lost_requests


def _get_reply_address(task: AssessmentTask) -> ReplyAddress | None:
    if isinstance(task, OpenJob | CloseJob | FetchRequest | FunctionCheckRequest):
        return task.reply_address
    return None
