from functools import partial

import pytest

import wring_jax as wj
from benchmarks.baseline import resampled
from tests.audit.halves import draws
from tests.audit.planted import planted


@pytest.fixture(scope="session")
def data():
    return planted()


@pytest.fixture(scope="session")
def audit(data):
    """An audit of the planted data. Most tests share its shapes, and so its compiled code."""

    def run(**options):
        usual = {"gallery": data.images, "queries": data.queries, "labels": data.labels}
        return wj.run_audit(**usual | {"debias": "tone", "top_k": 100, "bootstraps": 8} | options)

    return run


@pytest.fixture(scope="session")
def conservative(audit):
    """The same replicates as a user's own, for which there are no halves."""
    return partial(audit, replicates=draws()[0])


@pytest.fixture(scope="session")
def resampled_audit(audit):
    """On replicates that repeat rows."""
    return partial(audit, replicates=list(resampled(1500, 8)))
