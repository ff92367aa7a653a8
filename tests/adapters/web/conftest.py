"""A dashboard on the test's fleet, and a browser to look at it with."""

from contextlib import asynccontextmanager

import pytest

import reconvene
from tests.support.programs import require

_PATIENCE_MS = 90_000


@asynccontextmanager
async def _served(home):
    async with reconvene.open(home) as opened, reconvene.dashboard(opened, listen="127.0.0.1:0") as url:
        yield url


@pytest.fixture
def url(fleet):
    with fleet.portal.wrap_async_context_manager(_served(fleet.home)) as address:
        yield address


# Playwright keeps an event loop running in this thread, so it must end before any async test begins:
# it lasts for one module, and a module that uses it has no async test.
@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    chromium = require("chromium")
    expect.set_options(timeout=_PATIENCE_MS)
    flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def context_options():
    return {}


@pytest.fixture
def expected_errors():
    """The beginnings of console errors that the test means to cause."""
    return ()


@pytest.fixture
def page(browser, url, context_options, expected_errors):
    """Fails the test on a script error, a breach of the page's policy, or a request to anywhere else."""
    problems = []
    viewport = {"width": 1440, "height": 900}
    with browser.new_context(viewport=viewport, reduced_motion="reduce", **context_options) as context:
        page = context.new_page()
        page.set_default_timeout(_PATIENCE_MS)
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("request", lambda request: request.url.startswith(url) or problems.append(request.url))
        yield page
    assert [each for each in problems if not each.startswith(expected_errors)] == []
