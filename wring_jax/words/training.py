"""Training GloVe and GN-GloVe with optax."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from wring_jax.errors import InputError
from wring_jax.kernels.glove import Tables, glove_loss, neutral_axis, penalties
from wring_jax.progress import progress_bar
from wring_jax.words.io.corpus import Cooccurrence, Corpus, cooccurrence
from wring_jax.words.io.vectors import WordVectors, check_dimensions
from wring_jax.words.padding import pad

# Each step updates whole tables, so batches must be large; a small corpus still gets several steps an epoch.
_BATCH, _LEAST_BATCHES = 1 << 17, 8


def _sides(pairs: np.ndarray, words: Sequence[str]) -> np.ndarray:
    if both := np.intersect1d(*pairs.T).tolist():
        raise InputError(f"{words[both[0]]!r} is on both sides of the seed pairs. Put each word on one side.")
    sides = np.zeros(len(words), np.float32)
    sides[pairs] = 1, -1
    return sides


def _stepper(optimiser: Any, sides: np.ndarray, weights: np.ndarray) -> Callable[..., tuple[Tables, Any]]:
    def loss(tables: Tables, batch: list[Array], axes: list[Array]) -> Array:
        # As in the authors' trainer, word and context vectors both feel the penalties.
        extra = [penalties(table, jnp.asarray(sides), axis) for table, axis in zip(tables, axes, strict=False)]
        return glove_loss(tables, *batch) + sum(jnp.sum(weights * pair) for pair in extra)

    @partial(jax.jit, donate_argnums=(0, 1))
    def step(tables: Tables, state: Any, batch: list[Array], axes: list[Array]) -> tuple[Tables, Any]:
        updates, state = optimiser.update(jax.grad(loss)(tables, batch, axes), state)
        return jax.tree.map(jnp.add, tables, updates), state

    return step


def _batches(records: Cooccurrence, count: int, rng: np.random.Generator) -> list[list[np.ndarray]]:
    size = math.ceil(len(records.counts) / count)
    # Records in order within a batch make its gathers and scatters friendlier to the cache.
    shares = map(np.sort, np.array_split(rng.permutation(len(records.counts)), count))
    return [[pad(column[share], size) for column in records[1:]] for share in shares]


def train_glove(
    corpus: Corpus,
    *,
    pairs: Iterable[Sequence[str]] | None = None,
    separation: float = 0.8,
    neutrality: float = 0.8,
    dimensions: int = 50,
    window: int = 10,
    min_count: int = 5,
    vocabulary: int = 50_000,
    epochs: int = 15,
    learning_rate: float = 0.05,
    seed: int = 0,
    drop_missing: bool = False,
    progress: bool = True,
) -> WordVectors:
    """Train GloVe on a text file or a list of lines or, given seed `pairs`, GN-GloVe. The result is w + w̃.

    GN-GloVe minimises J_G + λ_d J_D + λ_e J_E. J_D draws the last coordinate of each pair to +1 and −1, and J_E keeps
    the other words off the pairs' mean difference in the remaining coordinates. Drop the last coordinate to get the
    neutral vectors. Adam does the descent, with a rate that falls to zero.

    Args:
        separation: λ_d.
        neutrality: λ_e.
        vocabulary: The most words to keep, of those that occur `min_count` times.

    >>> train_glove(["the cat sat", "the dog sat"], dimensions=2, min_count=1, epochs=1).words
    ('the', 'sat', 'cat', 'dog')
    """
    import optax

    check_dimensions(dimensions, "the vectors to train")
    least = min(dimensions - 1, window, min_count, vocabulary, epochs, learning_rate)
    if least <= 0 or min(separation, neutrality) < 0:
        raise InputError("Training needs 2 or more dimensions, penalties of 0 or more, and other settings above 0.")
    records = cooccurrence(corpus, window, min_count, vocabulary)
    rng = np.random.default_rng(seed)
    start = (rng.random((2, len(records.words), dimensions), np.float32) - 0.5) / dimensions
    untrained = WordVectors(records.words, start[0], name="the corpus's vocabulary")
    seeds = np.zeros((0, 2), int) if pairs is None else untrained.pair_rows(pairs, "the seed pairs", drop_missing)
    sides = _sides(seeds, records.words)
    if separation:
        start[:, sides != 0, -1] = sides[sides != 0]
    tables = Tables(*map(jnp.array, (*start, *np.zeros((2, len(sides)), np.float32))))

    batches = _batches(records, max(_LEAST_BATCHES, math.ceil(len(records.counts) / _BATCH)), rng)
    optimiser = optax.adam(optax.linear_schedule(learning_rate, 0, epochs * len(batches)))
    step = _stepper(optimiser, sides, np.array([separation, neutrality], np.float32) / len(batches))
    state = optimiser.init(tables)
    with progress_bar("Training", epochs * len(batches), progress) as advance:
        for _ in range(epochs):
            axes = [neutral_axis(table, jnp.asarray(seeds)) for table in tables[:2]] if len(seeds) else []
            for number in rng.permutation(len(batches)):
                tables, state = jax.block_until_ready(step(tables, state, batches[number], axes))
                advance(1)
    if not np.isfinite(matrix := np.asarray(tables.word + tables.context)).all():
        raise InputError(f"Training diverged at a learning rate of {learning_rate}. Lower it.")
    return WordVectors(records.words, matrix, name="the trained vectors")
