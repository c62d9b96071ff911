from functools import partial

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import wring_jax as wj
from tests.report.planted import plant

MARKUP = "<script>alert(1)</script>"
MATHS = r"$\nonsense$"
CONCEPT = f"[red]{MATHS}"


@pytest.fixture(scope="session")
def gallery(tmp_path_factory):
    """Rows biased by CONCEPT and by size, and not by coin. Each image's red channel is its row."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("images")
    groups = rng.integers(2, size=(3, 250))
    rows = rng.normal(size=(250, 12)) + 3 * np.eye(12)[2]
    rows[:, :2] += 2 * (2 * groups[:2].T - 1)
    names = [[MARKUP, "=1+1"], ["small", "large"], ["heads", "tails"]]
    labels = {c: np.array(n)[g] for c, n, g in zip([CONCEPT, "size", "coin"], names, groups, strict=True)}
    for row in range(250):
        Image.new("RGB", (8, 8), (row, 0, 0)).save(folder / f"row{row}.png")
    return wj.Store([f"row{row}.png" for row in range(250)], rows, pd.DataFrame(labels), source=str(folder))


@pytest.fixture(scope="session")
def result(gallery):
    """A real audit with everything on. The later a query, the more it leans to a group."""
    rng = np.random.default_rng(1)
    vectors = np.eye(12)[2] + np.outer([0, 0.1, 0.3, 1], np.eye(12)[0]) + 0.5 * np.eye(12)[4:8]
    rules = pd.DataFrame({"relevant": ["size=small"] * 4})
    queries = wj.Store(["plain", "a\nb", MATHS, MARKUP], vectors, rules, kind="text")
    words = wj.Store([MATHS, MARKUP, "third"], np.eye(12)[:3] + 0.1 * rng.normal(size=(3, 12)), pd.DataFrame())
    methods = {f"_{MATHS}": "projection", "wring": "wring"}
    settings = {"top_k": [10, 50], "bootstraps": 20, "frontier": [0, 0.5], "scan": words}
    return wj.run_audit(gallery, queries, debias=CONCEPT, methods=methods, **settings)


@pytest.fixture(scope="session")
def planted(result):
    return partial(plant, result)
