"""Starts the installed Chromium. Selenium is given the driver's path, so it never downloads a driver."""

import os
import shutil
from contextlib import contextmanager

from selenium import webdriver

CHROMIUM_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)
SCREEN_SIZES_PX = {
    "landscape": (1180, 820),
    "small": (1024, 768),
    "portrait": (820, 1180),
    "phone": (390, 844),
}


@contextmanager
def open_chromium():
    """Yield a WebDriver for a headless Chromium with the "landscape" screen size."""
    browser_path, driver_path = shutil.which("chromium"), shutil.which("chromedriver")
    if not (browser_path and driver_path):
        raise RuntimeError("chromium and chromedriver must be on PATH: apt install chromium chromium-driver")
    options = webdriver.ChromeOptions()
    options.binary_location = browser_path
    for flag in (*CHROMIUM_FLAGS, *(["--no-sandbox"] if os.geteuid() == 0 else [])):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver_path)) as browser:
        set_screen_size(browser, "landscape")
        yield browser


def set_screen_size(browser, size_name, pixel_ratio=1):
    """Emulate a touch screen of the size that SCREEN_SIZES_PX gives for `size_name`."""
    width, height = SCREEN_SIZES_PX[size_name]
    metrics = {"width": width, "height": height, "deviceScaleFactor": pixel_ratio, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)


def evaluate_script(browser, expression):
    """Return the value of the JavaScript `expression`, with the exports of main.js in scope."""
    return browser.execute_script(
        f"return import('./main.js').then(async ({{state, map, renderPage}}) => {expression})"
    )
