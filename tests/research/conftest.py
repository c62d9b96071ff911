import matplotlib
import pytest

import wring_jax as wj
from tests.audit.planted import planted

matplotlib.use("agg")


@pytest.fixture(scope="session")
def data():
    return planted()


@pytest.fixture(scope="session")
def gallery(data):
    return wj.load_store(data.images, data.labels)


@pytest.fixture(scope="session")
def options():
    """Most tests share these shapes, and so their compiled code."""
    return {"debias": "tone", "top_k": 100, "bootstraps": 8}


@pytest.fixture(scope="session")
def result(gallery, data, options):
    return wj.run_audit(gallery, data.queries, methods=["projection", "wring", "leace"], **options)
