"""The interval from halves in plain NumPy, for eight replicates: eight halvings, with two replicates in each half."""

import numpy as np
from scipy import stats

from wring_jax.audit.splits import holdouts, holdouts_in_halves


def draws(rows=1500):
    """The reference and target rows of each of the audit's replicates, and of each of the halves'."""
    every = holdouts(rows, 8), holdouts_in_halves(rows, 8)
    return [[tuple(map(np.flatnonzero, sides)) for sides in splits.sides()] for splits in every]


def halves_test(replicates, halves, family=1, top_k=100):
    """The low end, the high end and the p-value, from figures whose first axis is the replicate."""
    first, second = np.reshape(halves, (8, 2, 2, *halves.shape[1:])).mean(axis=2).swapaxes(0, 1)
    between = np.mean((first - second) ** 2, axis=0) / 4
    error = np.sqrt((1 + 5 / top_k) * between + replicates.var(axis=0, ddof=1) / 8)
    mean, margin = replicates.mean(axis=0), stats.t.isf(0.025 / family, 8) * error
    return mean - margin, mean + margin, np.minimum(2 * family * stats.t.sf(np.abs(mean) / error, 8), 1)
