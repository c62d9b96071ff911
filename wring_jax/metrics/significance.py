"""Intervals and tests from replicates. Every interval and p-value of a difference comes from here."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

LEVEL = 0.05


class Estimate(NamedTuple):
    """For each series: its mean and spread, its interval, the p-value that it is zero, and its number of replicates."""

    mean: Float[np.ndarray, "*series"]
    std: Float[np.ndarray, "*series"]
    low: Float[np.ndarray, "*series"]
    high: Float[np.ndarray, "*series"]
    p_value: Float[np.ndarray, "*series"]
    replicates: np.ndarray


def defined_mean(values: Float[np.ndarray, "*series n"]) -> Float[np.ndarray, "*series"]:
    """The mean along the last axis of what is not NaN, or NaN if all is."""
    is_defined = ~np.isnan(values)
    count = is_defined.sum(axis=-1)
    return np.sum(values, axis=-1, dtype=np.float64, where=is_defined) / np.where(count > 0, count, np.nan)


def has_halves(halves: Float[np.ndarray, "*series halvings 2"]) -> Bool[np.ndarray, "*series"]:
    """Whether both halves have a result in at least half of the halvings."""
    return np.isfinite(halves).all(axis=-1).mean(axis=-1) >= 0.5


class Design(NamedTuple):
    """How the replicates were drawn, which decides what their spread s says about the error of their mean.

    Attributes:
        interval: The standard error of the mean of J replicates is, under
            "halves": √(mean((a − b)²)/4 + s²/J), where a and b are the results of two disjoint halves of the rows;
            "conservative": s·√(1/J + target rows/reference rows) (Nadeau and Bengio 2003);
            "bootstrap": s;
            "independent": s/√J;
            "none": unknown, since there is one replicate;
            "percentile": s, with the percentile interval that results of format 1 and 2 gave for bootstraps.
        reference: The share of the rows on the reference side.
    """

    interval: Literal["halves", "conservative", "bootstrap", "independent", "none", "percentile"]
    reference: float = 0.2

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Design":
        """Results of format 1 and 2 name no interval, and keep the one that they had."""
        interval: Any = settings.get("interval") or ("conservative" if settings["split"] == "holdout" else "percentile")
        return cls(interval, float(settings["reference"]))

    def estimate(
        self,
        values: Float[np.ndarray, "*series replicates"],
        halves: Float[np.ndarray, "*series halvings 2"] | None = None,
        family: int = 1,
    ) -> Estimate:
        """The 95% interval and two-sided t-test of each series, by Bonferroni's rule over `family` of them.

        NaN is passed over, and fewer than two replicates give no interval. A series without halves gets the
        conservative interval.

        >>> round(float(Design("bootstrap").estimate(np.array([0.0, 1.0, 2.0])).p_value), 3)
        0.423
        """
        from scipy.special import stdtr, stdtrit

        count, mean = np.sum(~np.isnan(values), axis=-1), defined_mean(values)
        std = np.sqrt(defined_mean((values - np.where(np.isinf(mean), np.nan, mean)[..., None]) ** 2))
        freedom = np.where(count > 1, count - 1, np.nan)
        variance = std**2 * count / freedom
        of_the_mean = variance / (freedom + 1)
        if self.interval == "independent":
            variance = of_the_mean
        elif self.interval in ("halves", "conservative"):
            variance = of_the_mean + variance * (1 - self.reference) / self.reference
        if self.interval == "halves" and halves is not None:
            squares, is_halved = (halves[..., 0] - halves[..., 1]) ** 2, has_halves(halves)
            variance = np.where(is_halved, defined_mean(squares) / 4 + of_the_mean, variance)
            freedom = np.where(is_halved, np.isfinite(squares).sum(axis=-1), freedom)
        error = np.sqrt(variance)
        margin = -stdtrit(freedom, LEVEL / 2 / family) * error
        low, high = mean - margin, mean + margin
        if self.interval == "percentile" and family == 1:
            filled = np.where((count > 1)[..., None], values, 0)
            low, high = np.where(count > 1, np.nanquantile(filled, [LEVEL / 2, 1 - LEVEL / 2], axis=-1), np.nan)
        p_value = np.minimum(2 * family * stdtr(freedom, -np.abs(mean) / np.maximum(error, 1e-300)), 1)
        return Estimate(mean, std, low, high, p_value, count)


def holm(p_values: Float[np.ndarray, " tests"]) -> Float[np.ndarray, " tests"]:
    """Holm's (1979) step-down correction. NaN is no test.

    >>> holm(np.array([0.01, 0.04, 0.03])).round(2).tolist()
    [0.03, 0.06, 0.06]
    """
    order = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    corrected = np.full(len(p_values), np.nan)
    corrected[order] = np.minimum(np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)), 1)
    return corrected


def shuffle_p_value(
    observed: Float[np.ndarray, "*series"], shuffled: Float[np.ndarray, "*series shuffles"]
) -> Float[np.ndarray, "*series"]:
    """(1 + shuffles at least as large) / (1 + shuffles). A shuffle within float32 rounding counts as equal."""
    count = np.sum(~np.isnan(shuffled), axis=-1)
    as_large = np.sum(shuffled >= observed[..., None] - 1e-6, axis=-1)
    return np.where(np.isnan(observed) | (count == 0), np.nan, (1 + as_large) / (1 + count))
