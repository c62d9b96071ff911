"""From a block's ranked lists to its figures. This is the only place, bar the oracle, that reads target labels."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from wring_jax import devices
from wring_jax.audit.lists import Lists
from wring_jax.audit.replicates import Block
from wring_jax.data.concepts import Concept
from wring_jax.kernels.vectors import take
from wring_jax.metrics.retrieval import fairness, overlap, parity

_CHANCE_DRAWS = 64


@cache
def _measure(complete: tuple[bool, ...]) -> Any:
    def measure(rows: Array, baseline: Array, scores: Array, codes: list[Array], expected: list[Array]) -> Any:
        each = [
            jnp.stack(fairness(take(labels, rows), shares, all_labelled=labelled), axis=-1)
            for labels, shares, labelled in zip(codes, expected, complete, strict=True)
        ]
        return jnp.stack(each, axis=1), overlap(rows, baseline, scores)

    return devices.compile_sharded(measure, (0, 0, None, None, 0))


class Measurer:
    """Each concept's labels and expected shares, for one block."""

    def __init__(self, concepts: Sequence[Concept], goals: Mapping[str, np.ndarray], block: Block) -> None:
        self._block = block
        # The last column counts the rows with no label.
        self._counts = [
            np.stack([block.target[c.codes == g].sum(axis=0, dtype=np.int32) for g in [*range(len(c.groups)), -1]], 1)
            for c in concepts
        ]
        self._expected = [
            np.broadcast_to(goals[concept.name], counts[:, :-1].shape)
            if concept.name in goals
            else counts[:, :-1] / np.maximum(counts[:, :-1].sum(axis=1, keepdims=True), 1)
            for concept, counts in zip(concepts, self._counts, strict=True)
        ]
        self._goals = [concept.name in goals for concept in concepts]
        self._arguments = (
            devices.replicated([c.codes.astype(np.min_scalar_type(-len(c.groups))) for c in concepts]),
            devices.split([shares.astype(np.float32) for shares in self._expected]),
        )
        self._compiled = _measure(tuple(bool(concept.codes.min() >= 0) for concept in concepts))

    def __call__(
        self, rows: Lists, baseline: Lists, baseline_scores: Float[np.ndarray, " rows"]
    ) -> tuple[Float[Array, "replicates concepts 3"], Float[Array, " replicates"]]:
        """dp, max_skew and ndkl of each concept, and the overlap with the baseline."""
        return self._compiled(rows, baseline, baseline_scores, *self._arguments)

    def chance(self, k: int, seed: int) -> Float[np.ndarray, "replicates concepts"]:
        """The mean dp of k random rows of the target side or, under a goal, of a population with those shares."""
        levels = np.zeros((self._block.target.shape[1], len(self._counts)))
        for column, number in enumerate(self._block.numbers):
            for concept, (counts, expected) in enumerate(zip(self._counts, self._expected, strict=True)):
                generator = np.random.default_rng([seed, number])
                if self._goals[concept]:
                    drawn = generator.multinomial(k, expected[column], _CHANCE_DRAWS)
                else:
                    drawn = generator.multivariate_hypergeometric(counts[column], k, _CHANCE_DRAWS)[:, :-1]
                drawn = drawn[drawn.any(axis=1)]
                levels[column, concept] = parity(drawn, expected[column]).mean() if len(drawn) else np.nan
        return levels


def precision(rows: Lists, relevant: Bool[np.ndarray, " rows"] | None) -> Float[np.ndarray, " replicates"] | float:
    return np.nan if relevant is None else relevant[rows].mean(axis=1)
