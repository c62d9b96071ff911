"""The native kernel on each instruction set that this machine has, against the portable path and brute force."""

from collections import Counter
from functools import partial

import jax
import numpy as np
import pytest
from scipy.stats import entropy

from wring_jax.ranking import native, portable, top_rows

BEST = native.instruction_set()
SETS = native.INSTRUCTION_SETS[: native.INSTRUCTION_SETS.index(BEST) + 1] if BEST else ()
PATHS = {name: partial(native.top_k, highest_set=name) for name in SETS} | {"portable": portable.top_k}
COMPILED = {name: jax.jit(path, static_argnames="k") for name, path in PATHS.items()}
KINDS = ["random", "rising", "falling", "sorted by group", "equal", "few values", "not finite", "winners unsampled"]
# Rows, k and rank. Few of the sizes fill a vector, a block or a tile.
SHAPES = [
    (1, 1, 0),
    (7, 7, 1),
    (65, 1, 3),
    (513, 600, 2),
    (2999, 2999, 1),
    (20_011, 1, 7),
    (20_011, 150, 0),
    (20_011, 700, 25),
]


def test_the_kernel_is_built():
    assert BEST is not None


def make_case(kind, rows, rank, seed, shared):
    """Small multiples of 1/64, whose sums and products are exact in float32, so that every path has the same ties."""
    rng = np.random.default_rng([seed, rows])

    def numbers(most, *shape):
        return rng.integers(-most, most + 1, shape) / 64

    base, thin = numbers(20_000, 1 if shared else 5, 3, rows), numbers(64, 5, rank, rows)
    steps, counts = numbers(64, 5, 6 if rank else 3, rank), rng.poisson([[0.8], [0.02], [3], [0.8], [0]], (5, rows))
    counts[3] = counts[3] > 0
    if kind in ("rising", "falling"):
        base = np.sort(base) * (1 if kind == "rising" else -1)
    elif kind == "sorted by group":
        base += 300 * (np.arange(rows) * 3 // rows == 1)
    elif kind in ("equal", "few values"):
        base, thin = np.sign(base) * (kind != "equal"), np.sign(thin) * (kind != "equal")
    elif kind == "not finite":
        base = np.where(rng.random(base.shape) < 0.7, rng.choice([np.nan, -np.nan, -np.inf], base.shape), base)
        base[..., ::211] = np.inf
    elif kind == "winners unsampled":
        base += 700 * (np.arange(rows) // 64 % 14 == (0 if seed % 2 else 1))
    return [array.astype(np.float32) for array in (base, thin, steps)] + [counts.astype(np.uint8)]


def brute_force(base, thin, steps, counts, k):
    scores = np.tile(base.astype(float), (1, steps.shape[1] // base.shape[1], 1)) + steps.astype(float) @ thin
    scores = np.where(np.isnan(scores), -np.inf, scores)
    best, rows = np.full((*scores.shape[:2], k), -np.inf), np.full((*scores.shape[:2], k), -1)
    for at in np.ndindex(scores.shape[:2]):
        order = np.argsort(-scores[at], kind="stable")
        listed = np.repeat(order, counts[at[0]][order])[:k]
        best[at][: len(listed)], rows[at][: len(listed)] = scores[at][listed], listed
    return best, rows


@pytest.mark.parametrize(("rows", "k", "rank"), SHAPES)
@pytest.mark.parametrize("shared", [True, False], ids=["one base", "a base each"])
def test_every_path_gives_the_lists_of_brute_force(rows, k, rank, shared):
    for seed, kind in enumerate([*KINDS, KINDS[-1]]):
        case = make_case(kind, rows, rank, seed, shared)
        expected = brute_force(*case, k)
        for name, path in COMPILED.items():
            np.testing.assert_array_equal(path(*case, k=k), expected, err_msg=f"{name}, {kind}")


@pytest.mark.parametrize("path", COMPILED)
def test_real_numbers_are_ranked_to_within_rounding(path):
    rng = np.random.default_rng(0)
    case = [rng.standard_normal(shape, np.float32) for shape in [(1, 5, 9001), (9, 7, 9001), (9, 10, 7)]]
    counts = np.uint8(rng.random((9, 9001)) < 0.8)
    scores, rows = COMPILED[path](*case, counts, k=300)
    exact = np.tile(case[0].astype(float), (1, 2, 1)) + case[2].astype(float) @ case[1]
    expected = brute_force(*case, counts, 300)[0]
    np.testing.assert_allclose([scores, np.take_along_axis(exact, np.asarray(rows), 2)], [expected] * 2, atol=1e-5)
    assert np.take_along_axis(counts[:, None], np.asarray(rows), 2).all()


@pytest.mark.parametrize("is_portable", [False, True])
def test_counts_follow_their_definitions(is_portable):
    rng = np.random.default_rng(0)
    codes, (first, second) = rng.integers(-1, 4, 50), rng.integers(50, size=(2, 130, 37))
    counted = top_rows.count_groups(first, codes, 4, np.float32, is_portable)
    common = top_rows.count_common(np.stack([second, first]), second, 50, is_portable)[1]
    for number, (ours, theirs) in enumerate(zip(first, second, strict=True)):
        running = np.cumsum(np.eye(4)[codes[ours][codes[ours] >= 0]], axis=0)
        shares, weights = running / running.sum(axis=1, keepdims=True), 1 / np.log2(np.arange(len(running)) + 2)
        expected = [*running[-1], *np.average(shares, 0, weights), np.average(entropy(shares, axis=1), 0, weights)]
        np.testing.assert_allclose(np.hstack([leaf[number] for leaf in counted]), expected, atol=1e-6)
        assert common[number] == (Counter(ours) & Counter(theirs)).total()


@pytest.mark.parametrize("size", [1, 31, 1500, 86_744])
def test_a_key_gives_the_permutation_of_jax(size):
    keys = jax.random.split(jax.random.key(size), 3)
    expected = jax.vmap(partial(jax.random.permutation, x=size))(keys)
    np.testing.assert_array_equal(jax.jit(jax.vmap(partial(top_rows.permutation, size=size)))(keys), expected)


@pytest.mark.parametrize("most", [1, 40, 2**32])
def test_the_sort_is_stable(most):
    keys = np.random.default_rng(0).integers(most, size=(3, 5000), dtype=np.uint32)
    keys[0, 0] = 2**32 - 1
    np.testing.assert_array_equal(top_rows.argsort(keys), np.argsort(keys, kind="stable"))
