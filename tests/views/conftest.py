"""The real server on loopback, and real Chromium."""

import time
from contextlib import ExitStack
from http.client import HTTPConnection
from types import SimpleNamespace

import pytest
from playwright.sync_api import sync_playwright

from nodetender.controller.status import ControllerStatus
from nodetender.ledger.opening import open_for_writing
from nodetender.web import serving
from tests.views.site import Site, free_port, program


@pytest.fixture
def serve(tmp_path):
    """serve(snapshot, rows, more keys for [web]) gives a running dashboard."""
    with ExitStack() as ledgers, ExitStack() as server:

        def start(snapshot, rows=(), keys=""):
            port = free_port()
            site = Site(tmp_path, f'[web]\nlisten = "127.0.0.1:{port}"\n{keys}')
            status = ControllerStatus(time.time(), snapshot=snapshot)

            def get(path, method="GET", **headers):
                connection = HTTPConnection("127.0.0.1", port, timeout=60)
                connection.request(method, f"/{path}", headers=headers)
                response = connection.getresponse()
                response.text = response.read().decode()
                connection.close()
                return response

            ledger = ledgers.enter_context(open_for_writing(site.settings))
            ledger.write(rows)
            server.enter_context(serving(site.settings, status))
            url = f"http://127.0.0.1:{port}/"
            return SimpleNamespace(
                url=url, port=port, get=get, status=status, ledger=ledger, stop=server.close, site=site
            )

        yield start


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        # Chromium would call home by itself.
        closed = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=program("chromium"), args=closed)


@pytest.fixture
def page(browser):
    with browser.new_page() as page:
        yield page
