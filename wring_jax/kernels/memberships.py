"""Group memberships from the scores of prompts alone.

Some prompts are nearer than others to every row. Subtracting each prompt's mean score mends that, but it also pulls the
groups towards equal sizes, and so invents members where one group is rare or absent. The plain scores tell when that
may be so. The thresholds were chosen with SigLIP on parts of FairFace and Fashion that are 90% one group or lack one.
"""

from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int

_SHARPNESS = 2.75
_DOMINANT = 0.7
# Times an equal share.
_SCARCE = 0.25
# Cutting a single normal cluster in two gives a separation of about 1.6.
_CLEAR = 1.9
_STEPS, _MIXTURE_ROWS = 60, 20_000


class Rule(NamedTuple):
    """A row's memberships are softmax(scale · scores + intercepts)."""

    scale: float
    intercepts: Float[np.ndarray, " groups"]
    centring: Literal["means", "clusters", "none"]


def nearest_shares(scores: Float[np.ndarray, "rows groups"]) -> Float[np.ndarray, " groups"]:
    return np.bincount(scores.argmax(axis=1), minlength=scores.shape[1]) / len(scores)


def is_scarce(shares: Float[np.ndarray, " groups"]) -> np.ndarray:
    return shares < _SCARCE / len(shares)


def membership_rule(scores: Float[np.ndarray, "rows groups"], labelled: Int[np.ndarray, " groups"]) -> Rule:
    """The rule for rows with these cosines to each group's prompts. `labelled` counts any true labels of each group."""
    scores = scores - scores.mean(axis=1, keepdims=True)
    means, plain = scores.mean(axis=0), nearest_shares(scores)
    scale = _SHARPNESS / max((scores - means).std(), 1e-9)
    centred = Rule(scale, -scale * means, "means")
    if plain.max() < _DOMINANT and not is_scarce(plain).any():
        return centred
    sample = scores[np.random.default_rng(0).permutation(len(scores))[:_MIXTURE_ROWS]]
    own_scale, intercepts, separation = _mixture(sample - means, scale)
    if separation >= _CLEAR:
        rule = Rule(own_scale, intercepts - own_scale * means, "clusters")
    else:
        rule = Rule(scale, 0 * means, "none") if plain.max() >= _DOMINANT else centred
    # Labels may show that a group is not so rare after all.
    is_belied = nearest_shares(rule.scale * scores + rule.intercepts) * labelled.sum() < _SCARCE * labelled
    return centred if is_belied.any() else rule


def _mixture(centred: Float[np.ndarray, "rows groups"], scale: float) -> tuple[float, np.ndarray, float]:
    """Fit, by EM, scores that are higher by `lift` for a row's own group, with round noise and any group sizes."""
    from scipy.special import softmax  # it takes a while to import

    (rows, groups), intercepts = centred.shape, np.zeros(centred.shape[1])
    for _ in range(_STEPS):
        members = softmax(scale * centred + intercepts, axis=1)
        shares = members.mean(axis=0)
        mixed = max(1 - shares @ shares, 1e-9)
        lift = np.sum((members - shares) * centred) / rows / mixed
        noise = max((np.sum(centred**2) / rows - lift**2 * mixed) / (groups - 1), 1e-12)
        scale = lift / noise
        intercepts = scale * lift * shares + np.log(shares + 1e-9)
    return scale, intercepts, lift / np.sqrt(2 * noise)
