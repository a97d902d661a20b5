import pytest

from inspector.messages import Area
from tests.browser.page_driver import AMBER_RGB, BLUE_RGB, INSPECTED_RGB, WHITE_RGB
from tests.page.fake_service import make_rectangle

PLANNED_AREA = Area(outline_mm=[(0, 0), (200, 0), (200, 60), (0, 60)])


def has_signal_color(colors):
    return any(red > 80 and green < 30 for red, green, _ in colors)


def compute_grey_contrast(colors):
    grey_levels = [0.3 * red + 0.59 * green + 0.11 * blue for red, green, blue in colors]
    return max(grey_levels) - min(grey_levels)


@pytest.fixture
def half_inspected_job(service):
    service.start_job(area=PLANNED_AREA)
    fault_gap = make_rectangle(40, 10, 60, 30, reason="too_fast")
    inspected = make_rectangle(0, 0, 100, 60) | {"holes_mm": [fault_gap["outline_mm"]]}
    service.set_coverage([inspected], [fault_gap, make_rectangle(100, 0, 200, 60, reason="not_visited")])


@pytest.mark.usefixtures("half_inspected_job")
def test_only_inspected_steel_has_a_solid_fill_even_in_greyscale(service, page, url):
    # Cells with a defect probability of 0 do not make a gap inspected.
    service.add_cells({(0, x, y): 0.0 for x in [*range(42, 58), *range(142, 158)] for y in range(12, 28)})
    page.open_url(url)
    assert page.get_map_colors(20, 45) == {INSPECTED_RGB}
    assert AMBER_RGB in page.get_map_colors(50, 20, 84)
    assert WHITE_RGB in page.get_map_colors(150, 45)
    for position_mm in ((50, 20), (150, 20), (150, 45), (150, 75)):
        assert compute_grey_contrast(page.get_map_colors(*position_mm)) > 40
    assert page.get_texts(".reason") == ["Not visited 6 000 mm²", "Too fast 400 mm²"]
    assert page.get_text("#totals") == "6 000 mm² inspected 6 400 mm² not inspected"
    page.click_element(".reason:last-child")
    assert page.get_map_center() == (50, 20)
    assert BLUE_RGB in page.get_map_colors(40, 20)
    service.set_coverage([make_rectangle(0, 0, 200, 60)])
    page.wait_until(lambda: page.get_map_colors(40, 20) == {INSPECTED_RGB})


@pytest.mark.usefixtures("half_inspected_job")
def test_gestures_change_the_viewport_and_fit_restores_it(service, page, url):
    service.add_defect(1, x_mm=80, y_mm=40, depth_mm=1)
    page.open_url(url)
    initial_viewport, (x, y) = page.get_viewport(), page.get_window_position(100, 30)
    assert page.get_window_position(100, 40)[1] < y
    page.send_touch_gesture([page.get_window_position(80, 40)])
    assert page.get_texts(".defect[aria-pressed=true] strong")[0] == "50%"
    page.send_touch_gesture(*([(x - offset, y), (x + offset, y)] for offset in (40, 60, 80)))
    assert page.get_viewport()["pxPerMm"] == pytest.approx(2 * initial_viewport["pxPerMm"], rel=0.01)
    page.send_touch_gesture([(x, y)], [(x + 20, y + 10)], [(x + 50, y + 30)])
    assert page.get_window_position(100, 30) == pytest.approx([x + 50, y + 30], abs=1)
    page.send_wheel_event(x + 50, y + 30, 300)
    page.wait_until(lambda: page.get_viewport()["pxPerMm"] < 1.5 * initial_viewport["pxPerMm"])
    page.wait_for_render()
    assert page.get_window_position(100, 30) == pytest.approx([x + 50, y + 30], abs=1)
    scale_bar_px = page.browser.find_element("id", "scale-bar").rect["width"]
    scale_bar_mm = int(page.get_text("#scale-text").split()[0])
    assert scale_bar_px == pytest.approx(scale_bar_mm * page.get_viewport()["pxPerMm"], abs=1)
    page.click_element("#fit")
    assert page.get_viewport() == initial_viewport


def test_single_signal_cell_is_drawn_at_its_position_at_any_zoom(service, page, url):
    service.add_cells({(0, -65, -1): 1.0, (0, -50, -10): 0.0})
    page.open_url(url)
    assert has_signal_color(page.get_map_colors(-65.3, -0.7, 2))
    for position_mm in ((-64.3, -1), (-65, -1.7), (-50, -10)):
        assert not has_signal_color(page.get_map_colors(*position_mm, 2))
    service.add_cells({(0, 10**6, 10**5): 1.0})
    page.wait_until(
        lambda: page.get_viewport()["pxPerMm"] < 1e-3 and has_signal_color(page.get_map_colors(10**6, 10**5))
    )
    assert has_signal_color(page.get_map_colors(-65, -1))


@pytest.mark.usefixtures("half_inspected_job")
def test_odometry_frames_are_drawn_separately(service, page, url):
    service.add_defect(1, x_mm=80, y_mm=45, depth_mm=1)
    service.add_cells({(1, 20, 45): 1.0})
    page.open_url(url)
    page.wait_for_text("#status-title", "Inspecting")  # the server has subscribed to the readings
    service.publish_reading(0, 0)
    page.wait_for_text("#head-position", "Head: x 0, y 0 mm")
    page.wait_for_render()
    assert page.get_map_colors(20, 45) == {INSPECTED_RGB}
    service.publish_reading(10, 40, frame=1)
    page.wait_until(
        lambda: page.get_viewport()["x_mm"] == 20 and has_signal_color(page.get_map_colors(20, 45))
    )
    assert INSPECTED_RGB not in page.get_map_colors(25, 45)
    assert "frame 0" in page.get_text(".defect")
    page.click_element(".defect")
    assert page.get_map_colors(70, 45) == {INSPECTED_RGB}
    assert "Head: in frame 1" in page.get_text("#head-position")
    page.click_element("#follow")
    assert page.get_map_center() == (10, 40)
