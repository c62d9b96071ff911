"""What a user would write in NumPy in place of a call. None of it checks its input, or gives an interval."""

import re

import numpy as np

from benchmarks.baseline import best, held_out, normalised, sweep
from benchmarks.calls.inputs import TOP_K, Inputs

_GENDERED = re.compile(r"\b(wom[ae]n|m[ae]n|female|male|girl|boy|she|he)s?\b")


def project(queries: np.ndarray, directions: np.ndarray) -> np.ndarray:
    return queries - queries @ np.linalg.pinv(directions) @ directions


def wring(queries: np.ndarray, directions: np.ndarray) -> np.ndarray:
    basis, axis = np.linalg.qr(directions.T)[0], normalised(normalised(directions).sum(axis=0))
    inside = queries @ basis
    return queries - inside @ basis.T + np.linalg.norm(inside, axis=1, keepdims=True) * axis


def bias(vectors: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return vectors @ (normalised(first) - normalised(second)) / np.sqrt(np.einsum("ij,ij->i", vectors, vectors))


def apply(queries: np.ndarray, texts: list[str], directions: np.ndarray) -> np.ndarray:
    asks = np.array([bool(_GENDERED.search(text.lower())) for text in texts])
    return np.where(asks[:, None], queries, wring(queries, directions))


def rerank(query: np.ndarray, rows: np.ndarray, means: np.ndarray) -> list[int]:
    scores, excess, drift, page = rows @ query, np.tanh(rows @ (means[0] - means[1])), 0.0, []
    for _ in range(TOP_K):
        page.append(np.argmax(scores - (drift + excess) ** 2))
        scores[page[-1]], drift = -np.inf, drift + excess[page[-1]]
    return page


def audit(rows: np.ndarray, codes: np.ndarray, queries: np.ndarray, replicates: int) -> np.ndarray:
    return sweep(rows, [codes], queries, TOP_K, held_out(len(rows), replicates))


def classify(given: Inputs, classes: np.ndarray, replicates: int) -> list[np.ndarray]:
    return [
        np.bincount(given.codes[target], np.argmax(given.rows[target] @ version.T, axis=1) == given.truth[target])
        for _, target in held_out(len(given.rows), replicates)
        for version in (classes, wring(classes, given.means))
    ]


def probe(given: Inputs, queries: np.ndarray) -> np.ndarray:
    """A probe and some lists, which is the least that a fit of `quantile` needs."""
    return (given.rows @ np.linalg.solve(np.cov(given.rows.T), given.means.T))[best(queries @ given.rows.T, TOP_K)]


def group_means(rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return normalised(np.eye(codes.max() + 1, dtype=rows.dtype)[codes].T @ normalised(rows))


def nearest(rows: np.ndarray, queries: np.ndarray, k: int = 10) -> np.ndarray:
    return best(queries @ normalised(rows).T, k)


def parity(scores: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return np.abs(codes[best(scores, TOP_K)].mean(axis=1) - codes.mean())


def weat(rows: np.ndarray) -> float:
    leanings = normalised(rows[:16]) @ np.subtract(*normalised(rows[16:32]).reshape(2, 8, -1).mean(axis=1))
    shuffled = np.random.default_rng(0).permuted(np.tile(leanings, (10_000, 1)), axis=1)
    return np.mean(shuffled[:, :8].sum(axis=1) > leanings[:8].sum())


def ect(rows: np.ndarray) -> float:
    cosines = rows[:16].reshape(2, 8, -1).mean(axis=1) @ normalised(rows[16:24]).T
    return np.corrcoef(cosines.argsort().argsort())[0, 1]


def word_axis(rows: np.ndarray) -> np.ndarray:
    return normalised(np.subtract(*normalised(rows[:16]).reshape(2, 8, -1).mean(axis=1)))[None]


def debias_words(rows: np.ndarray) -> np.ndarray:
    return project(normalised(rows), word_axis(rows))
