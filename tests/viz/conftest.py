import os
import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    found = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    if not (executable := next(found, None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page's path or a `Viewer`. Afterwards, nothing may have raised or asked for another file."""
    problems, pages = [], []

    def visit(source, width=900, height=600, **options):
        path = source
        if hasattr(source, "save"):
            source.save(path := tmp_path / f"{len(pages)}.html")
        page = browser.new_page(viewport={"width": width, "height": height}, offline=True, **options)
        pages.append(page)
        page.on("pageerror", problems.append)
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("request", lambda request: request.url != path.as_uri() and problems.append(request.url))
        page.goto(path.as_uri())
        return page

    yield visit
    for page in pages:
        page.close()
    assert problems == []
