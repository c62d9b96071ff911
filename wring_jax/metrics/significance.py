"""The test behind every significance mark."""

import numpy as np
from jaxtyping import Float


def bootstrap_p_value(differences: Float[np.ndarray, " replicates"]) -> float:
    """The two-sided p-value that a paired difference is zero, from its value in each bootstrap replicate.

    The replicates' standard deviation is the standard error, so t = mean / deviation, on replicates − 1 degrees of
    freedom. Nothing is divided by √replicates: drawing more of them cannot make a difference significant.
    NaN is passed over, and fewer than two replicates give NaN.

    >>> round(bootstrap_p_value(np.array([0.0, 1.0, 2.0])), 3)
    0.423
    """
    from scipy.special import stdtr

    values = np.asarray(differences, np.float64)
    values = values[~np.isnan(values)]
    if len(values) < 2:
        return float("nan")
    if not (spread := values.std(ddof=1)):
        return float(values[0] == 0)
    return float(2 * stdtr(len(values) - 1, -abs(values.mean()) / spread))
