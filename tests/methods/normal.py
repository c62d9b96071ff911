"""A gallery whose groups are exactly normal, and the evidence of a replicate on it."""

from functools import cache

import jax
import numpy as np

from benchmarks.baseline import normalised
from wring_jax.methods import Evidence, Reference, Searched

ROWS, LABELLED, DIM, K = 20_001, 3000, 8, 2000


@cache
def gallery():
    """Axis 0 tells two groups apart, and axis 1 a second concept that is tied to the first.

    Along axis 2 the second group spreads a fifth more, which no edit of the means can mend.
    """
    rng = np.random.default_rng(0)
    group = (rng.random(ROWS) < 0.3).astype(int)
    other = np.where(rng.random(ROWS) < 0.3, group, rng.integers(2, size=ROWS))
    rows = rng.normal(size=(ROWS, DIM))
    rows[:, 0] += 4 * group
    rows[:, 1] += 4 * other
    rows[:, 2] *= 1 + 0.2 * group
    queries = normalised(np.eye(DIM)[2] + np.array([[0.3, 0.1], [-0.2, 0.2], [0.1, -0.1]]) @ np.eye(DIM)[:2])
    return rows.astype(np.float32), group, other, queries.astype(np.float32)


def evidence(target=None, keep=False, top_k=K):
    rows, group, other, _ = gallery()
    members = np.hstack([np.eye(2, dtype=np.float32)[codes[:LABELLED]] for codes in (group, other)[: 1 + keep]])
    return Evidence(
        sizes=(2,),
        kept=(2,) * keep,
        top_k=top_k,
        key=jax.random.key(0),
        means=members.T @ rows[:LABELLED] / members.sum(axis=0)[:, None],
        goal=np.float32(target or members[:, :2].mean(axis=0)),
        targeted=np.full(2, target is not None),
        reference=Reference(rows[:LABELLED], np.ones(LABELLED, np.float32), members),
        gallery=Searched(rows, np.ones(ROWS, np.float32)),
    )


@jax.jit
def fitted(method, facts, queries):
    state = method.fit(facts)
    return state, method.edit(state, queries, facts)


def top(vectors, k=K):
    return np.argsort(-np.asarray(vectors) @ gallery()[0].T, axis=1)[:, :k]
