import os

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import wring_jax as wj
from tests.explorer.driving import CHROMIUM, LONG_QUERIES, PATIENCE, explorer, laptop


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    return tmp_path_factory.mktemp("gate")


@pytest.fixture(scope="module")
def address(tmp_path_factory, gate):
    """The explorer on the demo's data, on a machine that has no model. Odd queries are added."""
    if not CHROMIUM:
        pytest.skip("no chromium is on the PATH")
    queries, path = wj.load_demo()[1], tmp_path_factory.mktemp("queries") / "queries.parquet"
    rows = np.vstack([queries.embeddings, queries.embeddings[:4]])
    wj.Store([*queries.ids, "a red character", "a \b bell", *LONG_QUERIES], rows, pd.DataFrame(), kind="text").save(
        path
    )
    empty = str(tmp_path_factory.mktemp("hub"))
    env = os.environ | {"HF_HOME": empty, "HF_HUB_CACHE": empty, "HF_HUB_OFFLINE": "1", "GATE": str(gate)}
    with explorer("--queries", path, env=env, module="tests.explorer.held") as address:
        yield address


@pytest.fixture(scope="module")
def _page(address):
    expect.set_options(timeout=PATIENCE)
    with laptop() as page:
        faults = []
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: (faults.append("a script ran"), dialog.dismiss()))
        page.on("request", lambda sent: sent.url.startswith((address, "data:", "blob:")) or faults.append(sent.url))
        yield page, faults


@pytest.fixture
def view(_page, address):
    """Open a view. Every test also checks that no script failed and that nothing was asked of another host."""
    page, faults = _page

    def opened(name, state="", width=1280):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(f"{address}?view={name}&{state}")
        expect(page.locator(".output table").first).to_be_visible()
        return page

    yield opened
    assert not faults
