import pytest

from tests.browser.chromium import open_chromium, set_screen_size
from tests.browser.page_driver import PageDriver
from tests.page.conftest import service, url  # noqa: F401


@pytest.fixture(scope="session")
def browser():
    with open_chromium() as web_driver:
        yield web_driver


@pytest.fixture
def page(browser):
    """Fails the test if the browser logs a script error or a content security policy violation."""
    set_screen_size(browser, "landscape")
    yield PageDriver(browser)
    browser.get("about:blank")
    assert [entry for entry in browser.get_log("browser") if entry["source"] != "network"] == []
