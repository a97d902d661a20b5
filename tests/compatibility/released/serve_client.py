"""Evaluate each line of standard input with a connected client of release 0.1.0, and print it as JSON.

Usage: python serve_client.py PUBLISH_ENDPOINT CONTROL_ENDPOINT, with that release on PYTHONPATH.
"""

import json
import sys
from contextlib import closing
from pathlib import Path

from pydantic_core import to_jsonable_python

import inspector
from inspector.calibration import Calibration
from inspector.client import Client, Refused
from inspector.messages import TOPICS, Area, FunctionCheck


def collect_topics(subscription, topics):
    """Return the first message of each of `topics`, after validating every message received."""
    messages = {}
    with closing(subscription):
        while not messages.keys() >= set(topics):
            topic, message = next(subscription)
            TOPICS[topic].model_validate(message)
            messages.setdefault(topic, message)
    return messages


def send_poses_until_applied(client, x_mm, y_mm, heading_deg, frame):
    """Send one pose repeatedly, and return the first `cell` message in its `frame`."""
    with closing(client.subscribe("cell")) as subscription:
        for _, message in subscription:
            if message.get("frame") == frame:
                return message
            client.send_pose(x_mm, y_mm, heading_deg, client.clock_ns(), frame)
    return None


def read_job_files(job_directory):
    """Read a job's database and its whole recording. Return the defects in each, and the warnings."""
    from inspector.files.job import read_job
    from inspector.files.playback import Playback

    playback = Playback(Path(job_directory))
    list(playback)
    with read_job(Path(job_directory)) as store:
        return store.defects(), list(playback.defects.values()), store.coverage(), playback.warnings


if __name__ == "__main__":
    with Client(*sys.argv[1:], timeout_s=15) as client:
        names = globals() | {item.__name__: item for item in (inspector, Area, Calibration, FunctionCheck)}
        for line in sys.stdin:
            try:
                result = eval(line, names)
            except Refused as error:
                result = {"refused": str(error)}
            print(json.dumps(to_jsonable_python(result, bytes_mode="hex")), flush=True)
