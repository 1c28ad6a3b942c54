import os
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from real import dashboard

OUR_OWN = ("http://127.0.0.1:", "http://hub.test:", "blob:", "file:")
FAILED_REQUEST = re.compile("Failed to load resource|Callback (failed|error)")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="package")
def browser():
    program = (
        os.environ.get("TRACEDIFF_CHROMIUM")
        or shutil.which("chromium")
        or shutil.which("chromium-browser")
    )
    if not program:
        message = "the browser tests need Chromium: install it, or set TRACEDIFF_CHROMIUM"
        (pytest.fail if os.environ.get("TRACEDIFF_REQUIRE_BROWSER") else pytest.skip)(message)
    with sync_playwright() as playwright:
        proxy_name = "--host-resolver-rules=MAP hub.test 127.0.0.1"
        yield playwright.chromium.launch(executable_path=program, args=[proxy_name])


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with dashboard(tmp_path_factory.mktemp("data")) as served:
        yield served


@pytest.fixture
def open_page(browser):
    """Each page must end with a clean console and no outside request.

    With `may_fail`, the console may tell of requests that failed.
    """
    contexts, problems = [], []

    def open_page(may_fail=False, **options):
        def on_console(message):
            if message.type == "error" and not (may_fail and FAILED_REQUEST.search(message.text)):
                problems.append(message.text)

        contexts.append(browser.new_context(viewport={"width": 1280, "height": 800}, **options))
        page = contexts[-1].new_page()
        page.on("console", on_console)
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("request", lambda r: r.url.startswith(OUR_OWN) or problems.append(r.url))
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert problems == []


@pytest.fixture
def page(open_page):
    return open_page()


@pytest.fixture
def opened(page, address, job, tmp_path):
    """Builds a run, uploads it and opens it."""

    def opened(build, *arguments, query=""):
        build(job, *arguments)
        archive = Path(shutil.make_archive(str(tmp_path / "job"), "zip", job.folder))
        name = page.request.post(f"{address}api/runs").json()["run"]
        page.request.put(f"{address}api/runs/{name}/files/job.zip", data=archive.read_bytes())
        page.goto(f"{address}runs/{name}?{query}")

    return opened
