"""Starting `wring explore` and a browser on it, for the tests and the benchmark."""

import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
PATIENCE = 120_000
LONG_QUERIES = ("公園で犬と一緒に走っている人の写真" * 8, "W" * 150)


@contextmanager
def explorer(*arguments, env=None, module="wring_jax"):
    """Yield the address of a running explorer, and check that Ctrl-C ends it cleanly."""
    command = [sys.executable, "-m", module, "explore", *map(str, arguments), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as server:
        try:
            yield re.search(r"http://\S+", server.stdout.readline())[0]
            server.send_signal(signal.SIGINT)
            assert server.wait(60) == 0
        finally:
            server.kill()


@contextmanager
def laptop(motion="reduce"):
    """Yield a page of headless Chromium, as wide as a small laptop's."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        context = browser.new_context(viewport={"width": 1280, "height": 800}, reduced_motion=motion)
        context.set_default_timeout(PATIENCE)
        yield context.new_page()


def press(page, label):
    page.get_by_role("button", name=label, exact=True).press("Enter")


def enter(page, field, text):
    page.locator(f".{field} input").fill(text)
    page.locator(f".{field} input").press("Enter")


def saved(page, label):
    """The path of the file that a button saves."""
    with page.expect_download() as download:
        press(page, label)
    return download.value.path()


def choose(page, field, value=None, **how):
    page.locator(f".{field} select:visible").select_option(value, **how)


def slide(page, field, key):
    page.locator(f".{field} [role=slider]").press(key)
