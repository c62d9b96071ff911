"""A small entailment model over frozen word vectors: decomposable attention (Parikh et al. 2016)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float, Int

from wring_jax.errors import InputError
from wring_jax.words.io.corpus import tokens_of
from wring_jax.words.io.snli import LABELS
from wring_jax.words.io.vectors import WordVectors, as_vectors

_BATCH = 64
_PADDING, _UNKNOWN = 0, 1
_LEARNING_RATE, _WEIGHT_DECAY = 3e-3, 0.05

Sentences = Int[Array | np.ndarray, "pairs words"]


class _Network(nnx.Module):
    """Align each word with the other sentence, compare it with its match, and classify the pooled result."""

    def __init__(self, dim: int, width: int, rngs: nnx.Rngs) -> None:
        self.project = nnx.Linear(dim, width, rngs=rngs)
        self.compare = nnx.Linear(3 * width, width, rngs=rngs)
        self.aggregate = nnx.Linear(4 * width, width, rngs=rngs)
        self.classify = nnx.Linear(width, len(LABELS), rngs=rngs)
        # Alignment starts from the vectors' own cosines, which few pairs are too few to teach.
        self.sharpness = nnx.Param(jnp.array(10.0))

    def __call__(self, table: Float[Array, "rows dim"], first: Sentences, second: Sentences) -> Float[Array, "pairs 3"]:
        x, y = table[first], table[second]
        with jax.default_matmul_precision("highest"):  # accelerators default to less
            a, b = (self.project(words * table.shape[1] ** 0.5) for words in (x, y))
            scores = self.sharpness * x @ y.mT + a @ b.mT / a.shape[-1]
            pooled = self._pool(a, b, scores, first, second) + self._pool(b, a, scores.mT, second, first)
            return self.classify(nnx.relu(self.aggregate(jnp.concatenate(pooled, axis=1))))

    def _pool(
        self, words: Array, other: Array, scores: Array, word_rows: Sentences, other_rows: Sentences
    ) -> list[Array]:
        aligned = jax.nn.softmax(jnp.where(other_rows[:, None] != _PADDING, scores, -1e9)) @ other
        compared = nnx.relu(self.compare(jnp.concatenate([words, words - aligned, words * aligned], axis=2)))
        compared *= word_rows[..., None] != _PADDING
        return [compared.sum(axis=1) / 8, compared.max(axis=1)]


_adam = optax.chain(optax.scale_by_adam(), optax.add_decayed_weights(_WEIGHT_DECAY))


@partial(jax.jit, static_argnums=0)
def _step(graph: Any, state: Any, table: Array, batch: tuple[np.ndarray, ...], rate: float) -> Any:
    (weights, moments), (first, second, labels) = state, batch

    def loss(weights: Any) -> Array:
        logits = nnx.merge(graph, weights)(table, first, second)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    steps, moments = _adam.update(jax.grad(loss)(weights), moments, weights)
    return optax.apply_updates(weights, optax.tree.scale(-rate, steps)), moments


@partial(jax.jit, static_argnums=0)
def _probabilities(graph: Any, weights: Any, table: Array, first: Sentences, second: Sentences) -> Array:
    return jax.nn.softmax(nnx.merge(graph, weights)(table, first, second))


def _encode(vectors: WordVectors, sentences: Iterable[str]) -> Int[np.ndarray, "sentences words"]:
    """Rows of the model's table, which has two zero rows before the vocabulary's."""
    rows = [
        [_UNKNOWN if (row := vectors._row(word)) is None else row + 2 for word in tokens_of(sentence)]
        for sentence in sentences
    ]
    encoded = np.full((len(rows), max([1, *map(len, rows)])), _PADDING, np.int32)
    for target, sentence_rows in zip(encoded, rows, strict=True):
        target[: len(sentence_rows)] = sentence_rows
    return encoded


def _trim(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut the padding down to one of a few widths, so that few shapes are compiled."""
    width = int(max(_widths(first, second)))
    return _to_width(first, width), _to_width(second, width * 3 // 4)


def _widths(first: np.ndarray, second: np.ndarray) -> Int[np.ndarray, " pairs"]:
    needed = np.maximum(np.count_nonzero(first, axis=1), np.count_nonzero(second, axis=1) * 4 / 3)
    return 16 * 2 ** np.ceil(np.log2(np.maximum(needed / 16, 1))).astype(int)


def _to_width(rows: np.ndarray, width: int) -> np.ndarray:
    return np.pad(rows[:, :width], ((0, 0), (0, max(0, width - rows.shape[1]))))


@dataclass(frozen=True, eq=False)
class _Predictor:
    vectors: WordVectors
    table: Array
    graph: Any
    weights: Any

    def __call__(self, pairs: Sequence[Sequence[str]]) -> Float[np.ndarray, "pairs 3"]:
        first, second = (_encode(self.vectors, (pair[side] for pair in pairs)) for side in (0, 1))
        probabilities = np.empty((len(pairs), len(LABELS)), np.float32)
        for rows in _batches(_widths(first, second), np.arange(len(pairs))):
            batch = _trim(first[rows], second[rows])
            probabilities[rows] = _probabilities(self.graph, self.weights, self.table, *batch)
        return probabilities


def _batches(widths: np.ndarray, order: np.ndarray) -> list[np.ndarray]:
    """Full batches, each of one width. The last of a width is filled by starting that width's pairs again."""
    alike = (order[widths[order] == width] for width in np.unique(widths))
    return [batch for rows in alike for batch in np.resize(rows, (-(-len(rows) // _BATCH), _BATCH))]


def train_entailment(
    vectors: Any, pairs: Sequence[tuple[str, str, str]], *, width: int = 64, epochs: int = 6, seed: int = 0
) -> _Predictor:
    """Train on (premise, hypothesis, label) rows, as `read_snli` gives them. The vectors do not change.

    The result is a function from a list of (premise, hypothesis) to the probabilities of entailment, neutral and
    contradiction, as `nli_probe` takes. Words are lower-cased, and one that the vocabulary lacks is a zero vector.
    """
    vectors = as_vectors(vectors)
    if min(width, epochs, len(pairs)) < 1 or any(len(row) != 3 or row[2] not in LABELS for row in pairs):
        raise InputError(f"Pass a positive width and epochs, and rows of two sentences and one of {', '.join(LABELS)}.")
    first, second = (_encode(vectors, (row[side] for row in pairs)) for side in (0, 1))
    if max(first.max(), second.max()) <= _UNKNOWN:
        raise InputError(f"No word of the sentences is in {vectors.name}. Pass vectors of the sentences' language.")
    labels = np.array([LABELS.index(row[2]) for row in pairs], np.int32)
    # One scale for the whole table, so that the rows' relative lengths stay.
    table = jnp.asarray(np.pad(vectors.matrix / np.linalg.norm(vectors.matrix, axis=1).mean(), ((2, 0), (0, 0))))
    graph, weights = nnx.split(_Network(table.shape[1], width, nnx.Rngs(seed)))
    state, rng, widths = (weights, _adam.init(weights)), np.random.default_rng(seed), _widths(first, second)
    for epoch in range(epochs):
        batches = rng.permutation(_batches(widths, rng.permutation(len(pairs))))
        for done, rows in enumerate(batches):
            rate = _LEARNING_RATE * (1 - (epoch + done / len(batches)) / epochs)
            state = _step(graph, state, table, (*_trim(first[rows], second[rows]), labels[rows]), rate)
    return _Predictor(vectors, table, graph, state[0])
