import os

import pytest
from playwright.sync_api import expect

from tests.explorer.driving import CHROMIUM, PATIENCE, explorer, laptop, press


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """The explorer with no arguments, on a machine that has no model."""
    if not CHROMIUM:
        pytest.skip("no chromium is on the PATH")
    empty = str(tmp_path_factory.mktemp("hub"))
    with explorer(env=os.environ | {"HF_HOME": empty, "HF_HUB_CACHE": empty, "HF_HUB_OFFLINE": "1"}) as found:
        yield found


@pytest.fixture(scope="module")
def _page(address):
    expect.set_options(timeout=PATIENCE)
    with laptop() as page:
        faults = []
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: (faults.append("a script ran"), dialog.dismiss()))
        page.on("request", lambda sent: sent.url.startswith((address, "data:", "blob:")) or faults.append(sent.url))
        page.goto(address)
        yield page, faults


@pytest.fixture
def view(_page):
    """Open a view. Every test also checks that no script failed and that nothing was asked of another host."""
    page, faults = _page

    def opened(name):
        press(page, name)
        first = {"Images": "query", "Words": "example", "Geometry": "omega"}[name]
        expect(page.locator(f".{first}")).to_be_visible()
        return page

    yield opened
    assert not faults
