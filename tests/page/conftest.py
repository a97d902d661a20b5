import tempfile
from contextlib import closing

import pytest

from tests.page.fake_service import FakeService, serve_page_in_thread
from tests.page.page_client import PageClient


@pytest.fixture
def service():
    # Not tmp_path, which can exceed the length limit of a Unix socket's path.
    with (
        tempfile.TemporaryDirectory() as socket_directory,
        closing(FakeService(socket_directory, health_interval_s=0.05)) as fake_service,
    ):
        yield fake_service


@pytest.fixture
def url(service):
    with serve_page_in_thread(service.endpoints) as page_url:
        yield page_url


@pytest.fixture
def page_client(url):
    return PageClient(url)
