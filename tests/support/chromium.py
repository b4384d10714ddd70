"""Debian's Chromium, able to reach loopback and nothing else."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.brokers import HOST, PATIENCE

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
    # A name under .test is loopback too, but one that the browser takes for any plain HTTP site.
    f"--host-resolver-rules=MAP *.test {HOST}, MAP * ~NOTFOUND, EXCLUDE {HOST}",
]


@contextmanager
def chromium():
    program = shutil.which("chromium")
    assert program, "install Debian's chromium"
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=_OFFLINE)
        try:
            yield browser
        finally:
            browser.close()


def new_page(browser, **options):
    page = browser.new_page(**options)
    page.set_default_timeout(1000 * PATIENCE)
    return page
