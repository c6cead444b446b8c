"""Headless Chromium, for tests of what a user sees."""

import re
import shutil

import pytest

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# A run that a test holds at a gate turns from the one into the other, and a busy machine may show only the second.
UNDER_WAY = re.compile("^(running|stalled)$")


@pytest.fixture(scope="module")
def browser():
    """Not kept for the whole session: Playwright holds the thread's event loop, which a notebook's client needs too."""
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed: apt-get install chromium")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program, args=OFFLINE)
        yield chromium
        chromium.close()
