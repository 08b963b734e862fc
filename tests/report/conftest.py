"""A browser, and pages opened in it."""

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser(program):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium", "chromium-browser", "google-chrome"))


@pytest.fixture
def show(browser, tmp_path):
    """Open a copy of a page, with no other file beside it. It must then stay quiet, and fetch nothing."""
    faults, requests, alone = [], [], tmp_path / "alone.html"

    def opened(path, width=380, **options):
        alone.write_bytes(path.read_bytes())
        permissions = ["clipboard-read", "clipboard-write"]
        tab = browser.new_page(viewport={"width": width, "height": 700}, permissions=permissions, **options)
        for event in ("console", "pageerror", "dialog"):
            tab.on(event, lambda what: faults.append(str(what)))
        tab.on("request", lambda request: requests.append(request.url))
        tab.goto(alone.as_uri())
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        return tab

    yield opened
    assert faults == []
    assert {url for url in requests if not url.startswith("data:")} == {alone.as_uri()}
