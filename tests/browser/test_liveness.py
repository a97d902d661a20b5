"""The page shows a failure of the network, the page server or the service, and recovers without a reload."""

import os
import signal
from contextlib import contextmanager
from urllib.parse import urlsplit

from inspector.cli.page import serving_page
from inspector_models.flaw import STOCK_FLAWS, Planted
from tests.page.fake_service import serve_page_in_thread

# Blocks all requests, and stops the page's clock 1.9 s after the last `health` message, which is its last
# render before 2 s. Timers fire in order, so the 100 ms render timer fires before the 150 ms one here.
GET_STATE_BEFORE_TWO_SECONDS = """{
  await new Promise((resolve) => {
    window.fetch = (url) => new Promise(() => url.startsWith("changes") && resolve());
  });
  const healthMs = performance.now() - 1000 * map.poller.getAgeS(state.service.health.at_s);
  performance.now = () => healthMs + 1900;
  await new Promise((resolve) => setTimeout(resolve, 150));
  return document.body.dataset.state;
}"""


@contextmanager
def disconnect_network(browser):
    browser.set_network_conditions(offline=True, latency=0, throughput=0)
    try:
        yield
    finally:
        browser.delete_network_conditions()


def assert_shows_failure(page, expected_title):
    page.wait_for_text("#status-title", expected_title)
    assert set(page.get_texts(".coil strong")) == {"UNKNOWN"}
    assert set(page.get_texts(".device b")) == {"unknown"}
    assert page.browser.find_element("id", "stale").is_displayed()


def wait_until_live(page):
    page.wait_for_text("#coils", "Yoke OFF")


def test_browser_timer_detects_missing_data_within_two_seconds(page, url):
    page.open_url(url)
    wait_until_live(page)
    assert page.evaluate_script(GET_STATE_BEFORE_TWO_SECONDS) == "dead"


def test_page_recovers_from_network_and_server_failures(service, page):
    with serve_page_in_thread(service.endpoints) as url:
        page.open_url(url)
        wait_until_live(page)
        with disconnect_network(page.browser):
            assert_shows_failure(page, "No connection")
            service.add_defect(1)
        wait_until_live(page)
        page.wait_for_text(".defect", "D1")
    assert_shows_failure(page, "No connection")
    service.add_defect(2)
    with serve_page_in_thread(service.endpoints, port=urlsplit(url).port):
        wait_until_live(page)
        page.wait_for_text("#defect-count", "2")


def test_defects_coverage_and_coils_are_unknown_without_a_service(service, page, url):
    service.is_frozen = True
    page.browser.get(url)
    page.wait_for_text("#status-title", "Service not responding")
    assert page.get_text("#no-defects") == "Not known yet."
    assert page.get_text("#inspected-area") == "?"
    assert page.get_text("#coils") == "Coils UNKNOWN"


def test_page_follows_the_real_service_through_freeze_kill_and_restart(start_bench, scan_until_found, page):
    bench, client, robot = start_bench([Planted(STOCK_FLAWS["rectangle"], 130, 2, 60)])
    client.start_job("Plate 7")
    scan_until_found(client, robot, 180)
    with serving_page(bench.config, port=0) as listener:
        page.open_url(listener.url)
        page.wait_for_text("#job-name", "Plate 7")
        page.wait_for_text(".defect", "of wall D1")
        page.wait_for_text("#head-position", "Head: x 180, y 0 mm")
        assert page.evaluate_script("state.job.frames.get(0).tiles.size") >= 2
        os.kill(bench.service.pid, signal.SIGSTOP)
        try:
            assert_shows_failure(page, "Service not responding")
        finally:
            os.kill(bench.service.pid, signal.SIGCONT)
        wait_until_live(page)
        store_id = page.evaluate_script("state.job.storeId")
        bench.service.kill()
        assert_shows_failure(page, "Service not responding")
        bench.start_service()
        wait_until_live(page)
        page.wait_until(
            lambda: page.evaluate_script(f"state.job.isLoaded && state.job.storeId != '{store_id}'")
        )
        page.wait_for_text(".defect", "of wall D1")
        page.wait_for_text("#job-name", "Plate 7")
