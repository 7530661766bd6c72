from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.dashboard.browser_tab import READ_TOKEN, TOKEN, Tab
from tests.processes import GatewayProcess
from tests.requirements import require_program

_CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_TIMEOUT_MS = 120_000


@pytest.fixture(scope="session")
def browser():
    chromium = require_program("chromium", "chromium-browser", "google-chrome")
    expect.set_options(timeout=_TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=_CHROMIUM_FLAGS)


@pytest.fixture(scope="session")
def base_url(tmp_path_factory):
    data = tmp_path_factory.mktemp("dashboard")
    settings = {"KEYBLOCK_DATA": data, "KEYBLOCK_TOKEN": TOKEN, "KEYBLOCK_READ_TOKEN": READ_TOKEN}
    with GatewayProcess(settings, "--sample") as gateway:
        yield gateway.url


@pytest.fixture
def new_tab(browser, base_url):
    """Opens tabs that share no cookie or storage. Any console error in one fails the test."""
    tabs = []
    with ExitStack() as contexts:

        def open_tab(token=TOKEN, **options):
            context = contexts.enter_context(browser.new_context(base_url=base_url, **options))
            context.set_default_timeout(_TIMEOUT_MS)
            tabs.append(Tab(context))
            if token:
                tabs[-1].call_api("POST", "/session", data={"token": token})
            return tabs[-1]

        yield open_tab
    assert [error for tab in tabs for error in tab.list_unexpected_errors()] == []


@pytest.fixture
def tab(new_tab):
    return new_tab()
