"""`inspector demo`, followed from another process by a subscriber that knows only the contract."""

import math
import signal
import subprocess
from collections import defaultdict
from contextlib import ExitStack

import msgpack
import pytest
import zmq

from inspector.bench.demo import PLANTED
from inspector.messages import TOPICS, Envelope
from inspector.storage.job_index import read_job_summaries
from tests.page.page_client import PageClient


@pytest.fixture(scope="module")
def demo(command_path, tmp_path_factory):
    endpoint = f"ipc://{tmp_path_factory.mktemp('demo')}/publish"
    messages = defaultdict(list)
    with zmq.Context() as context, context.socket(zmq.SUB) as socket:
        socket.connect(endpoint)
        socket.subscribe("")
        command = [command_path, "demo", "--headless", "--publish", endpoint]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            while socket.poll(200) or process.poll() is None:
                if socket.poll(0):
                    topic, body = socket.recv_multipart()
                    messages[topic.decode()].append(msgpack.unpackb(body))
            return messages, process.returncode, process.stdout.read()


def test_every_planted_defect_is_found_and_nothing_else(demo):
    messages, status, table = demo
    latest = {defect["id"]: defect for defect in messages["defect"]}
    assert len(latest) == len(PLANTED)
    for planted_flaw in PLANTED:
        (defect,) = (
            record
            for record in latest.values()
            if math.dist((record["x_mm"], record["y_mm"]), (planted_flaw.x_mm, planted_flaw.y_mm)) < 1.5
        )
        shape = planted_flaw.flaw.shape if planted_flaw.flaw.side == "near" else None
        assert (defect["status"], defect["shape"]) == ("active", shape)
    assert (status, table.count("right")) == (0, len(PLANTED))


@pytest.mark.parametrize("topic", ["cell", "map", "defect", "image", "health"])
def test_each_topic_matches_its_schema(demo, topic):
    messages = demo[0][topic]
    assert len(messages) >= 4
    for message in messages:
        assert message.keys() == Envelope.model_fields.keys() | TOPICS[topic].model_fields.keys()
        Envelope.model_validate(message)
        TOPICS[topic].model_validate(message)
    first = messages[0]["seq"]
    assert [message["seq"] for message in messages] == list(range(first, first + len(messages)))


def test_ring_classifies_nothing_while_the_yoke_may_be_on(demo):
    messages = demo[0]
    energised = [health for health in messages["health"] if health["yoke"] != "off"]
    assert energised
    assert not any(health["inspecting"] for health in energised)
    assert any(health["inspecting"] for health in messages["health"])
    for image in messages["image"]:
        during = min(messages["cell"], key=lambda cell: abs(cell["t_ns"] - image["t_ns"]))
        assert (during["p_defect"], during["reason"]) == (None, "yoke_on")


def test_two_interrupted_demos_each_serve_a_page_keep_their_job_and_report_no_miss(command_path, tmp_path):
    urls = set()
    with ExitStack() as stack:
        processes = []
        for name in ("first", "second"):
            options = ["--headless", "--publish", f"ipc://{tmp_path}/{name}", "--jobs", tmp_path / "jobs"]
            process = subprocess.Popen([command_path, "demo", *options], stdout=subprocess.PIPE, text=True)
            processes.append(stack.enter_context(process))
            stack.callback(process.terminate)
        for process in processes:
            page_client = PageClient(next(line.split()[-1] for line in process.stdout if "http://" in line))
            page_client.wait_until(
                lambda page_client=page_client: (
                    page_client.get_latest("head") and page_client.get_latest("head")["x_mm"] > 1
                )
            )
            urls.add(page_client.url)
            process.send_signal(signal.SIGINT)
            table = process.stdout.read()
            assert process.wait() == 0
            assert "not yet" in table
            assert "missed" not in table
    assert len(urls) == 2
    summaries, problems = read_job_summaries(tmp_path / "jobs")
    assert (len(summaries), problems) == (2, [])
    assert all(job.ended and job.plan.asset and job.plan.datum for job in summaries)


def test_seconds_option_limits_the_demo(run_inspector, tmp_path):
    assert "not yet" in run_inspector("demo", "--seconds", 1, "--publish", f"ipc://{tmp_path}/publish").stdout
