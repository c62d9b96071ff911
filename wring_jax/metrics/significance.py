"""Intervals and tests from replicates. Every interval and p-value of a difference comes from here."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

LEVEL = 0.05


class Estimate(NamedTuple):
    """For each series: its mean and spread, its interval, the p-value that it is zero, and its number of replicates."""

    mean: Float[np.ndarray, "*series"]
    std: Float[np.ndarray, "*series"]
    low: Float[np.ndarray, "*series"]
    high: Float[np.ndarray, "*series"]
    p_value: Float[np.ndarray, "*series"]
    replicates: np.ndarray


class Design(NamedTuple):
    """How the replicates were drawn, which decides what their spread says about the error of their mean."""

    split: str
    reference: float

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Design":
        return cls(settings["split"], float(settings["reference"]))

    def estimate(self, values: Float[np.ndarray, "*series replicates"], family: int = 1) -> Estimate:
        """The 95% interval and two-sided t-test of each series, by Bonferroni's rule over `family` of them.

        Holdout replicates share most of their rows, so their mean's standard error is s·√(1/J + target/reference)
        (Nadeau and Bengio 2003). For a bootstrap it is s itself, and a single interval is the percentile one.
        NaN is passed over, and fewer than two replicates give no interval.

        >>> round(float(Design("disjoint", 0.2).estimate(np.array([0.0, 1.0, 2.0])).p_value), 3)
        0.423
        """
        from scipy.special import stdtr, stdtrit

        values = np.ma.masked_invalid(np.asarray(values, np.float64))
        count = values.count(axis=-1)
        mean, std = (np.ma.filled(each, np.nan) for each in (values.mean(axis=-1), values.std(axis=-1)))
        freedom = np.where(count > 1, count - 1, np.nan)
        error = std * np.sqrt(count / freedom)
        if self.split == "holdout":
            error = error * np.sqrt(1 / (freedom + 1) + (1 - self.reference) / self.reference)
        margin = -stdtrit(freedom, LEVEL / 2 / family) * error
        low, high = mean - margin, mean + margin
        if self.split != "holdout" and family == 1:
            filled = np.where((count > 1)[..., None], values.filled(np.nan), 0)
            low, high = np.where(count > 1, np.nanquantile(filled, [LEVEL / 2, 1 - LEVEL / 2], axis=-1), np.nan)
        p_value = np.minimum(2 * family * stdtr(freedom, -np.abs(mean) / np.maximum(error, 1e-300)), 1)
        return Estimate(mean, std, low, high, p_value, count)


def shuffle_p_value(
    observed: Float[np.ndarray, "*series"], shuffled: Float[np.ndarray, "*series shuffles"]
) -> Float[np.ndarray, "*series"]:
    """(1 + shuffles at least as large) / (1 + shuffles). A shuffle within float32 rounding counts as equal."""
    count = np.sum(~np.isnan(shuffled), axis=-1)
    as_large = np.sum(shuffled >= observed[..., None] - 1e-6, axis=-1)
    return np.where(np.isnan(observed) | (count == 0), np.nan, (1 + as_large) / (1 + count))
