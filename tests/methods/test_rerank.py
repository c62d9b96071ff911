import jax
import numpy as np
import pytest
from scipy.special import softmax

from tests.methods.normal import evidence, fitted, gallery, top
from wring_jax.kernels.balance import balanced_order
from wring_jax.methods import get

ROWS, GROUP, _, QUERIES = gallery()
# These leave alone axis 2, in whose tails a linear probe is wrong by design.
QUERIES = QUERIES[:, [0, 1, 3, 2, 4, 5, 6, 7]]


def reranked(spec, **options):
    """Each query's 30 rows, the probe's chance that each is in the second group, and that group's wanted share."""
    method, facts = get(spec), evidence(top_k=30, **options)
    state, (vectors, _) = fitted(method, facts, QUERIES)
    rows = top(vectors, method.candidates(30))
    features = np.asarray(method.row_features(state, ROWS))
    order = jax.vmap(method.rerank, (None, 0, 0, 0, None))(
        state, vectors, np.vecdot(ROWS[rows], vectors[:, None]), features[rows], facts
    )
    rows = np.take_along_axis(rows, np.asarray(order), axis=1)
    return rows, softmax(features[rows], axis=-1)[..., 1], float(state["wanted"][1])


def worst_prefix(members, share):
    return np.abs(np.cumsum(members - share, axis=1)).max()


@pytest.mark.parametrize("target", [None, (0.5, 0.5)])
def test_every_prefix_is_within_one_row_of_balance(target):
    rows, chances, wanted = reranked("rerank:weight=5:pool=1000", target=target)
    assert wanted == pytest.approx(target[1] if target else GROUP.mean(), abs=0.01)
    assert worst_prefix(GROUP[top(QUERIES, 30)], wanted) > 10
    assert worst_prefix(chances, wanted) < 1
    # A calibrated probe leaves the true share of these 90 rows a standard error of at most 0.05.
    assert GROUP[rows].mean() == pytest.approx(wanted, abs=0.1)


def test_with_no_weight_it_keeps_the_order():
    np.testing.assert_array_equal(reranked("rerank:weight=0:pool=1000")[0], top(QUERIES, 30))


def test_the_order_is_the_greedy_one_and_takes_padding_last():
    rng = np.random.default_rng(0)
    scores, excess = -np.sort(rng.random(12)), rng.dirichlet(np.ones(3), 12) - 1 / 3
    expected = []
    while len(expected) < 10:
        worth = scores - 2 * np.sum((excess[expected].sum(axis=0) + excess) ** 2, axis=1)
        expected.append(max(set(range(10)) - set(expected), key=worth.__getitem__))
    scores[10:] = -np.inf
    assert balanced_order(scores, excess, 2.0, 12).tolist() == [*expected, 10, 11]
