import cv2
import numpy as np
import pytest

from tests.browser.chromium import SCREEN_SIZES_PX, set_screen_size
from tests.page.fake_service import make_rectangle, serve_page_in_thread

MARKUP = "<img src=x onerror=alert(1)><b>Tank</b>"


def get_listed_ids(page):
    return page.evaluate_script(
        "[...document.querySelectorAll('.defect')].map((row) => Number(row.dataset.id))"
    )


def test_defect_list_is_sorted_by_severity_and_omits_inactive_defects(service, page, url):
    for defect_id, depth_mm in enumerate((0.3, 1.5, None, 0.8, 1.9), 1):
        service.add_defect(defect_id, depth_mm=depth_mm)
    service.add_defect(6, depth_mm=1.8, side="through")
    page.open_url(url)
    page.wait_for_text(".defect", "95%")
    assert get_listed_ids(page) == [6, 3, 5, 2, 4, 1]
    assert page.get_texts(".defect .loss")[:3] == ["100% of wall", "? not sized", "95% of wall"]
    service.add_defect(5, status="withdrawn")
    service.add_defect(4, status="merged", merged_into=1)
    service.add_defect(1, depth_mm=1.6)
    page.wait_until(lambda: get_listed_ids(page) == [6, 3, 1, 2])
    page.click_element(".defect[data-id='2']")
    assert page.get_map_center() == (20, 0)
    service.start_job(name="Next")
    page.wait_until(lambda: get_listed_ids(page) == [])
    page.wait_for_text("#no-defects", "No steel has been inspected")
    service.set_coverage([make_rectangle(0, 0, 10, 10)])
    page.wait_for_text("#no-defects", "None found")


def test_defect_list_scrolls_to_the_last_of_5000_defects(service, page, url):
    for defect_id in range(1, 5001):
        service.add_defect(defect_id, depth_mm=2 - defect_id / 3000)
    page.open_url(url)
    assert page.get_text("#defect-count") == "5 000"
    page.evaluate_script("document.getElementById('defect-scroll').scrollTo(0, 1e9)")
    page.wait_until(lambda: get_listed_ids(page)[-1] == 5000)
    assert len(get_listed_ids(page)) < 30


def test_image_is_hidden_when_the_result_is_from_another_look(service, page, url):
    jpeg = cv2.imencode(".jpg", np.zeros((20, 30), np.uint8))[1].tobytes()
    service.publish_look(jpeg, shape="triangle", probabilities={"triangle": 0.9})
    page.open_url(url)
    page.wait_for_text("#look-result", "Triangle · 90 %")
    image = page.browser.find_element("id", "look-image")
    page.wait_until(lambda: image.is_displayed() and image.get_property("naturalWidth") == 30)
    service.publish_look(error="the robot moved")
    page.wait_for_text("#look-panel", "The look failed the robot moved")
    assert not image.is_displayed()


@pytest.mark.parametrize("size_name", SCREEN_SIZES_PX)
def test_user_text_is_escaped_and_coil_states_stay_visible(service, page, url, size_name):
    service.start_job(name=MARKUP * 5, asset=MARKUP)
    service.add_defect(1, shape=MARKUP)
    service.health |= {"inspecting": False, "why_not": ["yoke_on", "too_fast"], "warnings": [MARKUP]}
    service.health["coils"]["yoke"] = "on"
    service.health["devices"]["ring"] |= {"state": "failed", "detail": MARKUP, "age_s": 300}
    set_screen_size(page.browser, size_name)
    page.open_url(url)
    for selector in ("#job-name", "#job-details", ".defect", "#warnings", ".device"):
        page.wait_for_text(selector, MARKUP)
    page.wait_for_text("#status", "Not inspecting Yoke may be on, Too fast")
    page.wait_for_text("#coils", "Yoke ON Ring coil ON")
    page.wait_for_text(".device", "Ring failed 5 min")
    page.evaluate_script("scrollTo(0, 1e6)")
    coil_bounds = page.evaluate_script("document.getElementById('coils').getBoundingClientRect().toJSON()")
    page_width_px = page.evaluate_script("document.documentElement.scrollWidth")
    assert coil_bounds["top"] >= 0
    assert coil_bounds["right"] <= page_width_px == SCREEN_SIZES_PX[size_name][0]
    assert page.evaluate_script(
        "[...document.querySelectorAll('h2, .panel-body')]"
        ".every((element) => element.scrollWidth <= element.clientWidth)"
    )


def test_token_is_requested_once_and_then_stored(service, page):
    token = "abcde-fghjk-mnpqr-stuvw"
    service.start_job(name="Tank 4")
    with serve_page_in_thread(service.endpoints, token) as url:
        page.browser.get(url)
        token_input = page.browser.find_element("id", "token")
        page.wait_until(token_input.is_displayed)
        token_input.send_keys("wröng€\n")
        page.wait_for_text("#login-error", "The token is not correct")
        page.wait_until(token_input.is_displayed)
        assert not service.request_counts
        token_input.send_keys(f"{token} \n")
        page.wait_for_text("#job-name", "Tank 4")
        page.open_url(url)
        assert page.browser.current_url == url
