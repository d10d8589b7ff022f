import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from cvr_llm.classification.settings import ClassificationSettings
from cvr_llm.servers.reports.report import write_report
from cvr_llm.servers.review.api import ReviewApi
from cvr_llm.servers.review.server import ReviewServer
from cvr_llm.servers.review.session import ReviewSession
from tests.helpers import COLOURS, write_class_directories

expect.set_options(timeout=30_000)  # In milliseconds. Only a failing assertion waits that long.


@pytest.fixture(scope="package")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_url(browser):
    """Open a URL in a new tab. An uncaught error or a request to another URL fails the test."""
    context = browser.new_context()
    page_errors, external_urls = [], []

    def open_tab(url):
        allowed_prefixes = (url.partition("#")[0], "data:", "blob:")

        def check_request(request):
            if not request.url.startswith(allowed_prefixes):
                external_urls.append(request.url)

        tab = context.new_page()
        tab.on("pageerror", page_errors.append)
        tab.on("request", check_request)
        # Chromium enables interception asynchronously, so a first route added later can miss.
        tab.route("**/unused", lambda route: route.abort())
        tab.goto(url)
        return tab

    yield open_tab
    context.close()
    assert not page_errors
    assert not external_urls


@pytest.fixture
def open_report(open_url, tmp_path):
    """Write a report of `contents`, and open it at the URL fragment `fragment`."""

    def open_tab(fragment="", title="Report", **contents):
        write_report(tmp_path / "report.html", title, **contents)
        return open_url((tmp_path / "report.html").as_uri() + fragment)

    return open_tab


@pytest.fixture
def image_directory(tmp_path):
    return write_class_directories(tmp_path / "photos", images_per_class=3)


@pytest.fixture
def start_review(image_directory, tmp_path):
    """Serve a review of `image_directory` in a thread, and return its URL."""
    with ExitStack() as stack:

        def start_server(labels=COLOURS, **settings):
            paths = [str(image_directory)]
            session = ReviewSession(paths, labels, ClassificationSettings(**settings))
            server, api = ReviewServer(), ReviewApi(session, tmp_path / "tree")
            stack.enter_context(ThreadPoolExecutor(1)).submit(server.run, api)
            stack.callback(server.stop)
            return server.url

        yield start_server
