import shutil
from pathlib import Path

import pytest

from perfgate.reports.html.page import render

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture(scope="module")
def context(browser):
    return browser.new_context()


@pytest.fixture
def view(browser, context, tmp_path):
    """Opens a report or a file. Any request, console message or script error fails the test."""
    pages, faults = [], []

    def open_page(report, **options):
        path = report
        if not isinstance(report, Path):
            path = tmp_path / f"{len(pages)}.html"
            path.write_bytes(render(report).encode())
        page = browser.new_page(**options) if options else context.new_page()
        pages.append(page)
        page.set_default_timeout(10_000)
        page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda fault: faults.append(fault))
        page.goto(path.as_uri())
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not faults
