"""The data that the page server mirrors from a service, and when it requests that data."""

import gc
import threading
import time
from collections import Counter

import pytest

from inspector.page import subscriber
from inspector.page.state_store import StateStore
from tests.page.fake_service import make_rectangle, serve_page_in_thread
from tests.page.page_client import PageClient

TRACK_CELLS = {(0, x_mm, y_mm): 0.0 for x_mm in range(-200, 200) for y_mm in (-8, 0, 8)}


@pytest.fixture(autouse=True)
def shorten_intervals(monkeypatch):
    monkeypatch.setattr(subscriber, "MESSAGE_POLL_INTERVAL_S", 0.01)
    monkeypatch.setattr(subscriber, "STOP_CHECK_INTERVAL_S", 0.01)
    monkeypatch.setattr(subscriber, "MIN_COVERAGE_INTERVAL_S", 0.05)
    monkeypatch.setattr("inspector.page.endpoints.RETRY_INTERVAL_S", 0.05)


def list_store_ids():
    return {instance.id for instance in gc.get_objects() if type(instance) is StateStore}


def test_client_that_connects_during_a_job_gets_existing_and_new_data(service, page_client):
    service.start_job(name="Tank 4")
    service.add_cells(TRACK_CELLS)
    service.add_defect(1, depth_mm=1.0)
    service.set_coverage([make_rectangle(0, 0, 10, 10)], [make_rectangle(10, 0, 20, 10, reason="too_fast")])
    service.publish_look(b"first", shape="hole")
    page_client.wait_until(
        lambda: all(map(page_client.get_latest, ("loaded", "coverage", "look_image", "health")))
    )
    assert page_client.get_cells() == TRACK_CELLS
    assert page_client.get_defects()[1]["depth_mm"] == 1
    assert page_client.get_latest("summary")["plan"]["name"] == "Tank 4"
    (gap,) = page_client.fetch_coverage()["gaps"]
    assert (gap["reason"], gap["name"]) == ("too_fast", "Too fast")

    service.add_cells({(0, 0, 0): 1.0, (1, 0, 0): 0.2})
    service.add_defect(1, status="withdrawn")
    service.publish_look(b"second", shape="triangle")
    service.publish_reading(3, 4, field_ut=[None, *[1.234] * 23])
    page_client.wait_until(lambda: page_client.get_latest("look_image")["result"]["shape"] == "triangle")
    page_client.wait_for_item("head")
    assert page_client.get_cells() == TRACK_CELLS | {(0, 0, 0): 1, (1, 0, 0): 0.2}
    assert page_client.get_defects()[1]["status"] == "withdrawn"
    assert page_client.get_latest("head")["x_mm"] == 3
    assert page_client.get_latest("trace")["field_ut"][0][:2] == [None, 1.23]
    assert set(service.request_counts) == {"clock", "defects", "map", "coverage", "summary", "picture"}


def test_wall_thickness_arrives_with_the_first_defect_even_without_coverage(service, page_client):
    service.refused_kinds = {"coverage"}
    service.add_defect(1, depth_mm=1.0)
    page_client.wait_until(page_client.get_defects)
    assert page_client.get_latest("summary")["wall_mm"] == 2


def test_stale_fetch_result_does_not_overwrite_a_newer_message(service, page_client):
    def publish_updates(kind):
        if kind == "map" and service.request_counts["map"] == 1:
            service.add_cells({min(TRACK_CELLS): 1.0})
        if kind == "defects":
            service.add_defect(1, depth_mm=1.5)

    service.add_cells(TRACK_CELLS)
    service.add_defect(1, depth_mm=0.5)
    service.before_reply = publish_updates
    page_client.wait_for_item("loaded")
    page_client.wait_until(lambda: page_client.get_cells() == TRACK_CELLS | {min(TRACK_CELLS): 1})
    assert page_client.get_defects()[1]["depth_mm"] == 1.5


def test_lost_messages_are_recovered_by_fetching(service, page_client):
    page_client.wait_for_item("loaded")
    service.is_dropping_messages = True
    service.add_defect(1)
    service.is_dropping_messages = False
    page_client.wait_until(lambda: 1 in page_client.get_defects() and page_client.get_latest("loaded"))
    service.add_cells({(0, 0, 0): 0.0})
    service.is_dropping_messages = True
    service.add_cells({(0, 1, 0): 1.0})
    service.is_dropping_messages = False
    service.add_cells({(0, 2, 0): 0.0})
    page_client.wait_until(lambda: page_client.get_cells() == service.cells)


def test_service_restart_removes_unsaved_defects(service, page_client):
    service.add_defect(1)
    service.add_defect(2, saved=False)
    page_client.wait_until(lambda: len(page_client.get_defects()) == 2)
    del service.defects[2]
    service.simulate_restart()
    page_client.wait_until(lambda: list(page_client.get_defects()) == [1])


def test_ended_job_is_shown_until_the_next_job_replaces_it(service, page_client):
    service.add_cells(TRACK_CELLS)
    service.add_defect(1)
    page_client.wait_for_item("loaded")
    service.is_job_open = False
    page_client.wait_until(lambda: (page_client.get_latest("summary") or {}).get("ended"))
    previous_job_defect = service.defects[1]
    assert (page_client.get_cells(), list(page_client.get_defects())) == (TRACK_CELLS, [1])
    service.start_job()
    page_client.wait_until(
        lambda: page_client.get_latest("job") == service.job_id and page_client.get_latest("loaded")
    )
    service.publish_record("defect", previous_job_defect)
    service.add_defect(7)
    page_client.wait_until(lambda: 7 in page_client.get_defects())
    assert (page_client.get_cells(), list(page_client.get_defects())) == ({}, [7])


def test_failed_fetch_is_reported_and_does_not_block_defects(service, page_client):
    service.refused_kinds = {"summary"}
    service.add_defect(1)
    expected_error = {"subject": "coverage", "message": "the summary cannot be read"}
    page_client.wait_until(lambda: expected_error in page_client.get_all("error"))
    assert page_client.get_defects()
    assert page_client.fetch_coverage()
    service.refused_kinds = set()
    page_client.wait_until(lambda: {"subject": "coverage", "message": None} in page_client.get_all("error"))


def test_slow_coverage_fetch_is_throttled_until_the_job_ends(service, page_client, monkeypatch):
    # The interval becomes 100 s, which exceeds the client's timeout.
    monkeypatch.setattr(subscriber, "COVERAGE_INTERVAL_FACTOR", 1000)
    service.before_reply = lambda kind: time.sleep(0.1 * (kind == "coverage"))
    page_client.wait_for_item("coverage")
    health_count = service.health_count
    page_client.wait_until(lambda: service.health_count > health_count + 6)  # six minimum intervals
    assert service.request_counts["coverage"] == 1
    service.is_job_open = False
    page_client.wait_until(lambda: service.request_counts["coverage"] == 2)


def test_idle_server_sends_no_requests_and_frees_its_state(service, wait_until):
    def wait_for_health_messages():
        health_count = service.health_count
        wait_until(lambda: service.health_count >= health_count + 3)

    with serve_page_in_thread(service.endpoints, unsubscribe_delay_s=0.3) as url:
        initial_threads, initial_store_ids = set(threading.enumerate()), list_store_ids()
        wait_for_health_messages()
        assert not service.request_counts
        PageClient(url).wait_for_item("loaded")
        wait_until(lambda: set(threading.enumerate()) <= initial_threads)
        assert list_store_ids() <= initial_store_ids
        request_counts = Counter(service.request_counts)
        service.add_defect(1)
        wait_for_health_messages()
        assert service.request_counts == request_counts
        page_client = PageClient(url)
        page_client.wait_until(page_client.get_defects)


def test_coverage_is_not_fetched_after_the_idle_timeout(service, page_client, monkeypatch, wait_until):
    # With no interval, each iteration of the fetch loop that finds a browser active fetches the coverage.
    monkeypatch.setattr(subscriber, "MIN_COVERAGE_INTERVAL_S", 0)
    monkeypatch.setattr(subscriber, "COVERAGE_INTERVAL_FACTOR", 0)
    is_active, activity_results = subscriber.IdleTimer.is_active, []

    def record_activity(idle_timer):
        activity_results.append(result := is_active(idle_timer))
        return result

    monkeypatch.setattr(subscriber.IdleTimer, "is_active", record_activity)
    page_client.wait_for_item("coverage")
    monkeypatch.setattr(subscriber, "IDLE_TIMEOUT_S", 0)
    wait_until(lambda: False in activity_results)
    fetch_count = service.request_counts["coverage"]
    wait_until(lambda: activity_results.count(False) > 10)
    assert service.request_counts["coverage"] == fetch_count
