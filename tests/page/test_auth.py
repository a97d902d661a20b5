"""Access control: who may read the page, and that every route is read-only."""

import logging
import socket
from urllib.parse import urlsplit

import pytest

from inspector.page.auth import load_token
from inspector_models.errors import InputError
from tests.page.fake_service import serve_page_in_thread
from tests.page.page_client import send_request

TOKEN = "abcde-fghjk-mnpqr-stuvw"


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({}, 200),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Host": "[::1]:8055"}, 200),
        ({"Host": "site.example:8055"}, 403),
        ({"Host": "127.0.0.1.site.example"}, 403),
        ({"Origin": "http://site.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec_Fetch_Site": "cross-site"}, 403),
    ],
)
def test_loopback_server_rejects_other_hosts_and_origins(url, headers, expected_status):
    assert send_request(url, "changes", **headers).status == expected_status


def test_data_routes_require_the_token_and_never_log_it(service, caplog):
    caplog.set_level(logging.DEBUG)
    with serve_page_in_thread(service.endpoints, TOKEN) as url:
        for path in ("changes", "coverage", f"changes?token={TOKEN}"):
            assert send_request(url, path).status == 401
            for header in ("Bearer ", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x", "Bearer \xe9", TOKEN):
                assert send_request(url, path, Authorization=header).status == 401
        assert not service.request_counts
        assert send_request(url, "changes", Authorization=f"Bearer {TOKEN}", Host="robot:8055").status == 200
        with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as connection:
            connection.sendall(f"GET / HTTP/1.1\r\nAuthorization: Bearer {TOKEN}\0\r\n\r\n".encode())
            assert b" 400 " in connection.recv(1000)
    assert TOKEN not in caplog.text


def test_routes_are_read_only_and_serve_only_static_files(url):
    for path in ("", "changes", "coverage", "main.js"):
        for method in ("POST", "PUT", "DELETE", "PATCH"):
            assert send_request(url, path, method).status == 405
    for path in ("server.py", "../server.py", "..%2Fserver.py", "%00"):
        assert send_request(url, path).status == 404
    assert send_request(url, "changes?job_version=x").status == 400
    for path in ("", "main.js", "changes", "absent"):
        policy = send_request(url, path).headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'")
        assert "unsafe" not in policy


def test_token_is_created_once_with_owner_only_permissions(tmp_path):
    path = tmp_path / "state" / "page-token"
    token = load_token(path)
    assert path.stat().st_mode & 0o077 == 0
    assert load_token(path) == token != load_token(tmp_path / "other")
    path.write_text("")
    assert len(load_token(path)) == len(token)


@pytest.mark.parametrize(
    ("text", "mode", "expected_text"),
    [("short", 0o600, "16 to 200"), ("é" * 20, 0o600, "ASCII"), ("\n", 0o600, "16"), (TOKEN, 0o644, "chmod")],
)
def test_weak_token_is_rejected_and_not_overwritten(tmp_path, text, mode, expected_text):
    path = tmp_path / "token"
    path.write_text(text)
    path.chmod(mode)
    with pytest.raises(InputError, match=expected_text):
        load_token(path)
    assert path.read_text() == text
