import os
import shutil

import pytest

import rlpe_offline as rlpe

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
    chromium = shutil.which("chromium")
    if chromium is None:
        pytest.skip("there is no chromium on PATH")
    from playwright.sync_api import sync_playwright

    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, chromium_sandbox=not as_root, args=OFFLINE)


@pytest.fixture
def opened(browser):
    """Opens a page once its tables are drawn. Any complaint, dialog or further request fails the test."""
    pages, faults = [], []

    def open_page(path, width=1100, address="", **device):
        page = browser.new_page(viewport={"width": width, "height": 900}, **device)
        page.faults = faults
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on(
            "request",
            lambda request: (
                request.url == path.as_uri() or request.url.startswith("blob:") or faults.append(request.url)
            ),
        )
        pages.append(page)
        page.goto(path.as_uri() + address)
        page.wait_for_selector("body[data-drawn]")
        return page

    yield open_page
    for page in pages:
        page.close()
    assert faults == []


@pytest.fixture
def report(tmp_path):
    return lambda log, **options: rlpe.write_report(log, tmp_path / "report.html", **options)


@pytest.fixture
def hostile_labels():
    return [
        "</script><script>alert(1)</script>",
        "<img src=x onerror=alert(2)>",
        "<!--<script>",
        "'\"); alert(3); //\\",
        "{{ 7*7 }} ${alert(4)}",
        "datum.value]['a.b",
        "__proto__",
        "constructor",
        "&lt;b&gt; \\N \\l",
        '" -> x [label="',
        "日本語 🙂",
    ]
