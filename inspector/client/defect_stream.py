"""A lossless stream of defects: published messages, plus a fetch whenever some were missed."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from inspector.client.connection import Refused
from inspector.messages import LiveDefect

Message = dict[str, Any]


class DefectStream:
    """Detects missed `defect` messages from their sequence numbers, and fetches their contents."""

    def __init__(self, fetch_defects: Callable[[str | None], Message]) -> None:
        """`fetch_defects` returns the fetch result for a job id, or for the latest job if given None."""
        self._fetch_defects = fetch_defects
        # The predecessor of the first job seen, then each job seen. The last two may still get updates,
        # because a job's final defects can be published after the next job has started.
        self._job_ids: list[str | None] = []

    def iterate_defects(self, published: Iterable[tuple[str, Message]]) -> Iterator[LiveDefect]:
        """Yield each new defect and revision. `published` yields `defect` and `health` messages."""
        yielded: dict[tuple[str, int], LiveDefect] = {}
        last_seen: tuple[str, int] | None = None  # the run id, and the `seq` of its last defect message
        for topic, message in published:
            is_defect = topic == "defect"
            seq = message["seq" if is_defect else "defect_seq"]
            missed = self._fetch_missed_defects() if last_seen != (message["run"], seq - is_defect) else []
            last_seen = (message["run"], seq)
            self._register_job(message["job"])
            for defect in map(LiveDefect.model_validate, [*missed, message] if is_defect else missed):
                if _is_update(defect, yielded.get((defect.job, defect.id))):
                    yielded[defect.job, defect.id] = defect
                    yield defect

    def _fetch_missed_defects(self) -> list[Message]:
        """Return the defects of each job that may have changed, oldest first. Whole jobs may be missed."""
        results = [self._fetch_defects(None)]
        self._job_ids = self._job_ids or [results[0]["previous_job"]]
        complete_job_ids = self._job_ids[: max(1, len(self._job_ids) - 2)]
        while (previous_job := results[0]["previous_job"]) and previous_job not in complete_job_ids:
            try:
                results.insert(0, self._fetch_defects(previous_job))
            except Refused:
                # A job that this client saw end may since have been deleted. Any other refusal loses defects.
                if previous_job not in self._job_ids[:-1]:
                    raise
                break
        for result in results:
            self._register_job(result["job"])
        return [fields for result in results for fields in result["defects"]]

    def _register_job(self, job_id: str | None) -> None:
        if job_id and job_id not in self._job_ids:
            self._job_ids.append(job_id)


def _is_update(defect: LiveDefect, previous: LiveDefect | None) -> bool:
    if previous is None or defect.revision > previous.revision:
        return True
    # After a crash, the id of a record that was never saved may be reused for another defect.
    return not previous.saved and defect != previous
