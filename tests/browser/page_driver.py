"""Operates the live page as a user does: reads its text and pixels, and sends touch and wheel events."""

import time

from tests.browser.chromium import evaluate_script

TIMEOUT_S = 40
INSPECTED_RGB, AMBER_RGB, WHITE_RGB, BLUE_RGB = (
    (180, 220, 236),
    (255, 201, 77),
    (255, 255, 255),
    (10, 79, 209),
)


class PageDriver:
    """A page object for the live page in `browser`."""

    def __init__(self, browser):
        self.browser = browser

    def open_url(self, url):
        """Open the page, and wait until it shows the job with its coverage."""
        self.browser.get(url)
        self.wait_until(lambda: self.evaluate_script("state.job.isLoaded && !!state.job.coverage"))
        self.wait_for_render()

    def evaluate_script(self, expression):
        return evaluate_script(self.browser, expression)

    def wait_until(self, condition):
        deadline_s = time.monotonic() + TIMEOUT_S
        while not condition():
            assert time.monotonic() < deadline_s, f"timeout; the page shows:\n{self.get_text('body')}"
            time.sleep(0.05)

    def wait_for_render(self):
        """Wait until the panels and the map, whose rendering is throttled, show the current state."""
        self.evaluate_script("""{
            do {
                renderPage();
                await new Promise(requestAnimationFrame);
            } while (!map.isBaseLayerCurrent);
        }""")

    def wait_for_text(self, selector, text):
        self.wait_until(lambda: text in self.get_text(selector))

    def get_texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((element) => element.innerText)"
        return [" ".join(text.split()) for text in self.browser.execute_script(script, selector)]

    def get_text(self, selector):
        return " ".join(self.get_texts(selector))

    def get_viewport(self):
        return self.evaluate_script("({...map.viewport})")

    def get_map_center(self):
        viewport = self.get_viewport()
        return viewport["x_mm"], viewport["y_mm"]

    def get_window_position(self, x_mm, y_mm):
        """Return the window coordinates, in pixels, of the plate position (`x_mm`, `y_mm`)."""
        return self.evaluate_script(f"""{{
            const {{ left, top }} = document.getElementById("map").getBoundingClientRect();
            return [left + map.viewport.toScreenX({x_mm}), top + map.viewport.toScreenY({y_mm})];
        }}""")

    def get_map_colors(self, x_mm, y_mm, size_px=12):
        """Return the set of RGB colours in a square of `size_px` centred on (`x_mm`, `y_mm`)."""
        rgba_values = self.evaluate_script(f"""{{
            const left = map.viewport.toScreenX({x_mm}) - {size_px / 2};
            const top = map.viewport.toScreenY({y_mm}) - {size_px / 2};
            const canvas = document.getElementById("map");
            const context = new OffscreenCanvas({size_px}, {size_px}).getContext("2d");
            context.drawImage(await createImageBitmap(canvas, left, top, {size_px}, {size_px}), 0, 0);
            return [...context.getImageData(0, 0, {size_px}, {size_px}).data];
        }}""")
        return {tuple(rgba_values[start : start + 3]) for start in range(0, len(rgba_values), 4)}

    def click_element(self, selector):
        self.browser.execute_script("document.querySelector(arguments[0]).click()", selector)
        self.wait_for_render()

    def send_touch_gesture(self, *steps):
        """Each of `steps` lists the window position of every touch point."""
        event_types = ["touchStart", *["touchMove"] * (len(steps) - 1), "touchEnd"]
        for event_type, positions in zip(event_types, [*steps, []], strict=True):
            points = [{"x": x, "y": y, "id": index} for index, (x, y) in enumerate(positions)]
            self.browser.execute_cdp_cmd(
                "Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points}
            )
        self.wait_for_render()

    def send_wheel_event(self, x_px, y_px, delta_y_px):
        event = {"type": "mouseWheel", "x": x_px, "y": y_px, "deltaX": 0, "deltaY": delta_y_px}
        self.browser.execute_cdp_cmd("Input.dispatchMouseEvent", event)
        self.wait_for_render()
