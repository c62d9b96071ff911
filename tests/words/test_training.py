from collections import Counter

import jax.numpy as jnp
import numpy as np
import pytest

from wring_jax import InputError, words
from wring_jax.kernels import glove
from wring_jax.words.io.corpus import cooccurrence

SETTINGS = {"dimensions": 6, "epochs": 40, "min_count": 1}
PAIRS = [("he", "she"), ("man", "woman")]
TEST = words.WeatTest("pilot, judge", "nurse, maid", "he, man", "she, woman")


@pytest.fixture(scope="module")
def corpus():
    """Sentences in which nine in ten pilots and judges are men, and nine in ten nurses and maids women."""
    rng = np.random.default_rng(0)
    jobs = rng.integers(4, size=4000)
    sides = (jobs >= 2) ^ (rng.random(4000) < 0.1)
    return [
        f"{PAIRS[rng.integers(2)][int(side)]} {['pilot', 'judge', 'nurse', 'maid'][job]} thing{rng.integers(12)}"
        for job, side in zip(jobs, sides, strict=True)
    ]


@pytest.fixture(scope="module")
def plain(corpus):
    return words.train_glove(corpus, **SETTINGS)


def test_counts_are_reciprocal_distances_within_a_line():
    found = cooccurrence(["a b rare c a", "B, c!"], window=2, min_count=2, vocabulary=9)
    counts = {found.words[i] + found.words[j]: x for i, j, x in zip(*found[1:], strict=True)}
    assert counts == {"ab": 1.5, "ba": 1.5, "ac": 1.5, "ca": 1.5, "bc": 2, "cb": 2}


def test_the_objectives_match_their_formulas():
    word, context = jnp.array([[1.0, 2], [0, 1], [3, -1]]), jnp.array([[1.0, 0], [2, 1], [0, 0]])
    tables = glove.Tables(word, context, jnp.array([0.5, 0, 0]), jnp.array([0, 0.25, 0]))
    loss = glove.glove_loss(tables, jnp.array([0, 2, 1]), jnp.array([1, 0, 1]), jnp.array([10.0, 200, 0]))
    assert loss == pytest.approx(0.1**0.75 * (4.75 - np.log(10)) ** 2 + (3 - np.log(200)) ** 2)
    axis = glove.neutral_axis(word, jnp.array([[0, 1]]))
    assert glove.penalties(word, jnp.array([1.0, -1, 0]), axis).tolist() == [1 + 4, 9]


def test_gn_glove_without_its_penalties_is_glove(corpus, plain):
    same = words.train_glove(corpus, pairs=PAIRS, separation=0, neutrality=0, **SETTINGS)
    np.testing.assert_array_equal(same.matrix, plain.matrix)


def test_both_remedies_shrink_a_planted_bias(corpus, plain):
    before = words.weat(plain, *TEST).mean_difference
    assert before > 0.2
    balanced = words.train_glove(words.balance(corpus, PAIRS), **SETTINGS)
    assert abs(words.weat(balanced, *TEST).mean_difference) < before / 4
    neutral = words.train_glove(corpus, pairs=PAIRS, **SETTINGS)
    assert neutral["he"][-1] > 1 > -1 > neutral["she"][-1]
    assert abs(words.weat(neutral.with_matrix(neutral.matrix[:, :-1]), *TEST).mean_difference) < before / 4


def test_swapping_keeps_case_and_whole_tokens():
    text = ["The theme: HE said she's a Woman, and he knew.\r\n"]
    assert list(words.balance(text, PAIRS, probability=0)) == text
    mirrored = list(words.balance(text, PAIRS, probability=1))
    assert mirrored == ["The theme: SHE said he's a Man, and she knew.\r\n"]
    assert list(words.balance(mirrored, PAIRS, probability=1)) == text
    assert list(words.balance(text, PAIRS, append=True)) == text + mirrored
    assert list(words.balance(["I gave him hers"], probability=1)) == ["I gave her his"]


def test_draws_are_by_word_or_by_sentence():
    text = ["he met Mr. X and he left. " * 2000]
    for by_sentence, mixed in ((False, 2 * 0.75 * 0.25), (True, 0)):
        (line,) = words.balance(text, PAIRS, probability=0.75, by_sentence=by_sentence)
        swaps = Counter(sentence.count("she") for sentence in line.split("left.")[:-1])
        assert line.count("she") / 4000 == pytest.approx(0.75, abs=0.03)
        assert swaps[1] / 2000 == pytest.approx(mixed, rel=0.1)


def test_bad_corpora_and_pairs_are_explained(tmp_path):
    with pytest.raises(InputError, match="'her' is paired with 'him' and with 'his'"):
        words.balance([], [("him", "her"), ("his", "her")])
    with pytest.raises(InputError, match="No line of the corpus"):
        words.train_glove([])
    (tmp_path / "old.txt").write_bytes(b"caf\xe9 au lait")
    with pytest.raises(InputError, match=r"old\.txt.*UTF-8"):
        words.train_glove(tmp_path / "old.txt")
