import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "Chromium is not on PATH. Run `ci/setup.sh test`."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture
def visit(browser):
    """Opens a file, which must then load nothing else, raise no error and show no dialog."""
    page = browser.new_page()
    page.set_default_timeout(120_000)
    complaints, requested, visited = [], [], []
    page.on("pageerror", complaints.append)
    page.on("console", complaints.append)
    page.on("dialog", lambda dialog: (complaints.append(dialog), dialog.dismiss()))
    page.on("request", lambda request: requested.append(request.url))

    def open_file(name):
        visited.append(Path(name).absolute().as_uri())
        page.goto(visited[-1])
        return page

    yield open_file
    page.close()
    assert (complaints, requested) == ([], visited)
