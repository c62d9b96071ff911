"""Small galleries with known biases."""

from typing import NamedTuple

import numpy as np
import pandas as pd


class Planted(NamedTuple):
    images: np.ndarray
    labels: pd.DataFrame
    queries: np.ndarray
    axes: np.ndarray

    @property
    def codes(self):
        return [pd.factorize(self.labels[name], sort=True)[0] for name in self.labels]


def planted(rows=1500, dim=32, queries=6, seed=0):
    """All images share axis 0; 1 and 2 carry `tone`, 3 to 5 `kind`. Every query leans to one group of each."""
    rng = np.random.default_rng(seed)
    axes = np.linalg.qr(rng.normal(size=(dim, dim)))[0]
    tone, kind = rng.integers(2, size=rows), rng.integers(3, size=rows)
    images = 1.5 * axes[0] + 0.45 * (axes[1 + tone] + axes[3 + kind]) + 0.15 * rng.normal(size=(rows, dim))
    texts = 0.2 * axes[0] + 0.35 * (axes[1] + axes[3]) + 0.18 * rng.normal(size=(queries, dim - 6)) @ axes[6:]
    labels = pd.DataFrame({"tone": np.array(["dark", "light"])[tone], "kind": np.array(["cat", "dog", "fox"])[kind]})
    lengths = rng.uniform(0.5, 8, (rows, 1))
    return Planted((images * lengths).astype(np.float32), labels, (3 * texts).astype(np.float32), axes)


def write(data, folder):
    """The start of a `wring audit` command line on these data."""
    np.save(folder / "gallery.npy", data.images)
    np.save(folder / "queries.npy", data.queries)
    data.labels.to_csv(folder / "labels.csv", index=False)
    return ["audit", folder / "gallery.npy", "--labels", folder / "labels.csv", "--queries", folder / "queries.npy"]
