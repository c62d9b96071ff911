import pytest

import wring_jax as wj
from tests.audit.planted import planted


@pytest.fixture(scope="session")
def data():
    return planted()


@pytest.fixture(scope="session")
def audit(data):
    """An audit of the planted data. Most tests share its shapes, and so its compiled code."""

    def run(**options):
        usual = {"gallery": data.images, "queries": data.queries, "labels": data.labels}
        return wj.run_audit(
            **usual | {"debias": "tone", "top_k": 100, "bootstraps": 8, "interval": "conservative"} | options
        )

    return run
