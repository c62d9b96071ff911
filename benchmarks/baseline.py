"""The audit as anyone would first write it in NumPy: the yardstick for the sweep's speed, and a check on its figures.

    python -m benchmarks.baseline GALLERY.npy LABELS.csv QUERIES.npy DEBIAS TOP_K REPLICATES mean|nearest

It computes dp alone, for the baseline, projection and WRING, and writes no report.
"""

import csv
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np

METHODS = ("baseline", "projection", "wring")


def normalised(rows: np.ndarray) -> np.ndarray:
    return rows / np.sqrt(np.einsum("...i,...i", rows, rows))[..., None]


def best(scores: np.ndarray, k: int) -> np.ndarray:
    return np.argpartition(scores, scores.shape[1] - k, axis=1)[:, scores.shape[1] - k :]


def three_versions(queries: np.ndarray, directions: np.ndarray) -> list[np.ndarray]:
    rows = np.broadcast_to(normalised(directions.astype(float)), (len(queries), *directions.shape[-2:]))
    sides = np.stack([np.einsum("qgd,qd->qg", rows, queries), np.ones(rows.shape[:2])], axis=2)
    inside, axis = (np.linalg.solve(rows @ rows.swapaxes(1, 2), sides).swapaxes(1, 2) @ rows).swapaxes(0, 1)
    turned = normalised(axis) * np.linalg.norm(inside, axis=1, keepdims=True)
    return [version.astype(np.float32) for version in (queries, queries - inside, queries - inside + turned)]


def gaps(found: np.ndarray, codes: np.ndarray, target: np.ndarray) -> np.ndarray:
    size, (queries, k) = codes.max() + 1, found.shape
    counts = np.bincount((codes[found] + size * np.arange(queries)[:, None]).ravel(), None, size * queries)
    return np.abs(counts.reshape(-1, size) / k - np.bincount(codes[target], minlength=size) / len(target)).max(axis=1)


def sweep(
    images: np.ndarray, labels: list[np.ndarray], queries: np.ndarray, k: int, draws: Iterable, nearest: bool = False
) -> np.ndarray:
    """dp, of shape (replicates, methods, concepts, queries). The first concept is the debiased one."""
    images, queries, figures = normalised(images), normalised(queries), []
    for reference, target in draws:
        groups = [images[reference[labels[0][reference] == group]] for group in range(labels[0].max() + 1)]
        if nearest:
            means = [rows[best(queries @ rows.T, min(100, len(rows)))].mean(axis=1) for rows in groups]
        else:
            means = [rows.mean(axis=0) for rows in groups]
        searched = images[target]
        for version in three_versions(queries, np.stack(means, axis=-2)):
            found = target[best(version @ searched.T, k)]
            figures += [gaps(found, codes, target) for codes in labels]
    return np.reshape(figures, (-1, len(METHODS), len(labels), len(queries)))


def resampled(rows: int, count: int, seed: int = 0) -> Iterable[list[np.ndarray]]:
    generator = np.random.default_rng(seed)
    for _ in range(count):
        order, cut = generator.permutation(rows), round(0.2 * rows)
        yield [generator.choice(side, len(side)) for side in (order[:cut], order[cut:])]


def held_out(rows: int, count: int, seed: int = 0) -> Iterable[list[np.ndarray]]:
    for number in range(count):
        chosen = np.zeros(rows, bool)
        chosen[np.random.default_rng([seed, number]).choice(rows, round(0.2 * rows), replace=False, shuffle=False)] = (
            True
        )
        yield [np.flatnonzero(chosen), np.flatnonzero(~chosen)]


def read_labels(path: str, debias: str) -> dict[str, np.ndarray]:
    """Each column's codes, the debiased one first."""
    with Path(path).open(newline="", encoding="utf-8") as file:
        columns = {column[0]: column[1:] for column in zip(*csv.reader(file), strict=True)}
    return {name: np.unique(columns[name], return_inverse=True)[1] for name in sorted(columns, key=debias.__ne__)}


def main(gallery: str, labels: str, queries: str, debias: str, k: str, replicates: str, directions: str) -> None:
    names, images = read_labels(labels, debias), np.load(gallery)
    draws = held_out(len(images), int(replicates))
    dp = sweep(images, list(names.values()), np.load(queries), int(k), draws, directions == "nearest")
    for method, figures in zip(METHODS, dp.mean(axis=(0, 3)), strict=True):
        for name, figure in zip(names, figures, strict=True):
            print(f"{method},{name},{figure:.6f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
