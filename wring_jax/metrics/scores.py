"""The parity of the top k of any scores, exact and smooth."""

from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from wring_jax.errors import InputError
from wring_jax.kernels.vectors import as_float, broadcastable, matmul
from wring_jax.metrics.retrieval import Parity, codes_of, list_parity, one_hot, shares_of, undefined_unless
from wring_jax.programs import run_compiled
from wring_jax.ranking.gallery import Side
from wring_jax.ranking.select import top_scores

_HALVINGS = 40


def checked_groups(groups: ArrayLike, rows: int, num_groups: int, name: str = "groups") -> Int[Array, " rows"]:
    """`groups` as an array. Codes out of range are refused, unless they are being traced."""
    is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(groups))
    try:
        codes: Any = jnp.asarray(groups) if is_traced else np.asarray(groups)
    except (TypeError, ValueError):
        codes = np.empty(0)
    if codes.shape != (rows,) or codes.dtype.kind not in "iub":
        raise InputError(f"{name} must be {rows:,} integers, one for each row. pandas.factorize(names)[0] gives them.")
    if not isinstance(num_groups, Integral) or num_groups < 1:
        raise InputError(f"num_groups is {num_groups!r}. Give a whole number, which under jit must be static.")
    codes = codes.astype(np.int32)
    if not is_traced and not in_range(codes, num_groups):
        raise InputError(
            f"{name} must be from 0 to {num_groups - 1}, or -1 for no label. Check num_groups. For two groups that are "
            "coded -1 and 1, give `groups > 0`."
        )
    return jnp.asarray(codes)


def in_range(codes: Int[Array, " rows"], num_groups: int) -> Bool[Array, ""]:
    """Whether codes run from -1, which is no label. Beside 1 alone, -1 is more likely a group."""
    are_signs = (num_groups == 2) & (abs(codes) == 1).all() & (codes < 0).any()
    return ((codes >= -1) & (codes < num_groups)).all() & ~are_signs


def check_depth(k: int, rows: int) -> None:
    if not isinstance(k, Integral) or not 1 <= k <= rows:
        raise InputError(f"k is {k!r}. Give a whole number from 1 to {rows:,}, which under jit must be static.")


def _as_scores(scores: ArrayLike) -> Array:
    array = as_float(scores)
    return array if array.ndim else array[None]  # jnp.atleast_1d would keep a program for every shape


def _checked(
    scores: ArrayLike, groups: ArrayLike, k: int, num_groups: int, expected: ArrayLike | None
) -> tuple[Array, Array, Array | None]:
    """The scores, the codes and any expected shares, as arrays."""
    scores = _as_scores(scores)
    codes = checked_groups(groups, scores.shape[-1], num_groups)
    check_depth(k, len(codes))
    if expected is None:
        return scores, codes, None
    shares, batch = jnp.asarray(expected, scores.dtype), scores.shape[:-1]
    fits = broadcastable(shares.shape[:-1], batch) and np.broadcast_shapes(shares.shape[:-1], batch) == batch
    if shares.shape[-1:] != (num_groups,) or not fits:
        raise InputError(f"expected has shape {shares.shape}. Give a share for each of {num_groups} groups.")
    return scores, codes, shares


def _expected_shares(scores: Array, codes: Array, expected: Array | None, num_groups: int) -> tuple[Array, Array]:
    """The shares that each list is compared with, and whether its result is defined."""
    if expected is None:
        expected = shares_of(one_hot(codes, num_groups).sum(axis=0).astype(scores.dtype))
    expected = jnp.broadcast_to(expected, (*scores.shape[:-1], num_groups))
    sound = (jnp.abs(expected.sum(axis=-1) - 1) < 0.011) & jnp.all(expected >= 0, axis=-1)
    return expected, sound & ~jnp.isnan(scores).any(axis=-1) & in_range(codes, num_groups)


def parity(
    scores: Float[ArrayLike, "*batch rows"],
    groups: Int[ArrayLike, " rows"],
    k: int,
    num_groups: int,
    *,
    expected: Float[ArrayLike, "*#batch groups"] | None = None,
) -> Parity:
    """The group `shares` of the k highest scores, and their `dp`, `max_skew`, `ndkl` and `kl`.

    Ties go by a fixed scramble of the rows, and a row that scores -inf is in no list. The result is NaN where a score
    is NaN, where no row of the top k has a label, or where `expected` does not sum to 1.

    Args:
        scores: A score for each row, along the last axis.
        groups: Each row's group from 0, or -1 for no label.
        k: The number of results. It is static.
        num_groups: The number of groups. It is static.
        expected: The shares to compare with. By default those of all the labelled rows.

    >>> found = parity([0.9, 0.8, 0.1, 0.2], [0, 0, 1, 1], k=2, num_groups=2)
    >>> found.shares.tolist(), float(found.dp)
    ([1.0, 0.0], 0.5)
    """
    return run_compiled(_parity, *_checked(scores, groups, k, num_groups, expected), k=k, num_groups=num_groups)


def _parity(scores: Array, codes: Array, expected: Array | None, k: int, num_groups: int) -> Parity:
    expected, defined = _expected_shares(scores, codes, expected, num_groups)
    lists = top_scores(scores.reshape(-1, len(codes)).T, Side.whole(len(codes)), k, k).ranked
    lists = lists.reshape(*scores.shape[:-1], k)
    is_masked = jnp.take_along_axis(scores, lists, axis=-1) == -jnp.inf
    return undefined_unless(defined, list_parity(codes_of(codes, jnp.where(is_masked, -1, lists)), expected))


def soft_parity(
    scores: Float[ArrayLike, "*batch rows"],
    groups: Int[ArrayLike, " rows"],
    k: int,
    num_groups: int,
    *,
    temperature: Float[ArrayLike, ""] = 0.1,
    expected: Float[ArrayLike, "*#batch groups"] | None = None,
) -> Float[Array, "*batch"]:
    """A `dp` with a useful gradient, which tends to that of `parity` as `temperature` falls to 0.

    Rows count by their weights in `soft_top_k`, which leaves out masked ones. The rest is as in `parity`.

    >>> round(float(soft_parity([0.9, 0.8, 0.1, 0.2], [0, 0, 1, 1], k=2, num_groups=2, temperature=0.01)), 3)
    0.5
    """
    arrays = _checked(scores, groups, k, num_groups, expected)
    return run_compiled(_soft_parity, *arrays, as_float(temperature), k=k, num_groups=num_groups)


def _soft_parity(
    scores: Array, codes: Array, expected: Array | None, temperature: Array, k: int, num_groups: int
) -> Array:
    expected, defined = _expected_shares(scores, codes, expected, num_groups)
    weights = _soft_top_k(scores, temperature, k)
    counts = matmul(weights, one_hot(codes, num_groups).astype(scores.dtype))
    # The gradient of `max` looks for the entry that equals it, and is NaN if XLA rounds the two differently.
    gaps = jnp.abs(shares_of(counts) - expected)
    largest = jnp.take_along_axis(gaps, gaps.argmax(axis=-1, keepdims=True), axis=-1)[..., 0]
    return jnp.where(defined, largest, jnp.nan)


def soft_top_k(
    scores: Float[ArrayLike, "*batch rows"], k: int, temperature: Float[ArrayLike, ""] = 0.1
) -> Float[Array, "*batch rows"]:
    """Smooth weights from 0 to 1 that sum to k, and tend to 1 on the top k as `temperature` falls to 0.

    A row's weight is a sigmoid of its score less a threshold. `temperature` is the sigmoid's width in standard
    deviations of the scores, so shrinking the scores gains nothing. A masked row gets 0: one that scores -inf, or under
    -100 times both 1 and the size of the best scores, such as -1e9. If fewer than k rows are left, each gets 1. The
    weights are NaN where a score is NaN, or if `temperature` is not positive.

    >>> soft_top_k([0.9, 0.8, 0.1, -np.inf], k=2, temperature=0.01).round(3).tolist()
    [1.0, 1.0, 0.0, 0.0]
    """
    scores = _as_scores(scores)
    check_depth(k, scores.shape[-1])
    return run_compiled(_soft_top_k, scores, as_float(temperature), k=k)


def _soft_top_k(scores: Array, temperature: Array, k: int) -> Array:
    defined = ~jnp.isnan(scores).any(axis=-1, keepdims=True) & (temperature > 0)
    # A finite mask would make up the whole standard deviation, and flatten the scores that count.
    best = jax.lax.top_k(jax.lax.stop_gradient(scores), min(k + 1, scores.shape[-1]))[0]
    counted = scores > -100 * jnp.max(jnp.abs(best), axis=-1, keepdims=True, initial=1, where=jnp.isfinite(best))
    scores = jnp.where(counted, scores, 0)
    centred = scores - scores.mean(axis=-1, keepdims=True, where=counted)
    variance = jnp.mean(centred**2, axis=-1, keepdims=True, where=counted)
    logits = centred * jax.lax.rsqrt(jnp.where(variance > 0, variance, 1)) / temperature.astype(scores.dtype)

    def weights(values: Array, threshold: Array) -> Array:
        return jnp.where(counted, jax.nn.sigmoid(values - threshold), 0)

    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bracket[0] + bracket[1]) / 2
        enough = weights(fixed, middle).sum(axis=-1, keepdims=True) >= k
        return jnp.where(enough, middle, bracket[0]), jnp.where(enough, bracket[1], middle)

    fixed = jax.lax.stop_gradient(logits)
    start = fixed.min(axis=-1, keepdims=True) - 30, fixed.max(axis=-1, keepdims=True) + 30
    threshold = jax.lax.fori_loop(0, _HALVINGS, halve, start)[0]
    # By the implicit function theorem, the threshold follows the mean of the logits, weighted by the sigmoid's slope.
    slopes = weights(fixed, threshold) * (1 - weights(fixed, threshold))
    slopes /= jnp.maximum(slopes.sum(axis=-1, keepdims=True), 1e-12)
    threshold += jnp.sum(slopes * (logits - fixed), axis=-1, keepdims=True)
    return jnp.where(defined, weights(logits, threshold), jnp.nan)
