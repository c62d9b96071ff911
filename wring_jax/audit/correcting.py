"""A replicate's guesses, corrected by the true labels of its reference side."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from wring_jax.audit.splits import Corrected, Split
from wring_jax.data.concepts import Concept
from wring_jax.kernels.batching import Widths, chunked_call
from wring_jax.kernels.correction import correction
from wring_jax.kernels.probe import Probe, spans
from wring_jax.kernels.vectors import take
from wring_jax.metrics.retrieval import one_hot
from wring_jax.ranking.gallery import Gallery, Side

# The logit of a guess that has no probe, as a crossed or pooled one has not.
_BARE_GUESS = 3.0


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Truth:
    """What corrects the guesses of a debiasing's concepts, and then of its kept ones.

    Attributes:
        codes: Each concept's true groups, or None if it is not corrected.
        start: The probe to correct. It is NaN for groups that have none.
        labelled: No concept has more true labels.
        is_all_guessed: Whether no concept needs a true label, so that methods may learn from every row.
    """

    codes: tuple[Int[Array, " rows"] | None, ...]
    start: Probe
    labelled: int = field(metadata={"static": True})
    is_all_guessed: bool = field(metadata={"static": True})


def corrected(gallery: Gallery, concepts: tuple[Concept, ...], truth: Truth, split: Split) -> Corrected:
    """No label of the target side is read."""
    reference, rows = split.reference, len(gallery.rows)

    def of_concept(guesses: Array, codes: Array | None, start: Probe) -> tuple[Array | None, Probe]:
        if codes is None:
            return None, start
        known, groups = jnp.where(reference.counts > 0, codes, -1), len(start.slopes)
        (index,) = jnp.nonzero(known >= 0, size=min(reference.size, truth.labelled), fill_value=rows)
        members = one_hot(known.at[index].get(mode="fill", fill_value=-1), groups).astype(start.slopes.dtype)
        guessed, index = gallery.scores(start.slopes) + start.intercepts[None], jnp.minimum(index, rows - 1)
        guessed = jnp.where(jnp.isnan(guessed), _BARE_GUESS * one_hot(guesses, groups), guessed)
        trust, added = correction(gallery.unit(index), take(guessed, index), members)
        likeliest = jnp.argmax(trust * guessed + gallery.scores(added.slopes) + added.intercepts[None], axis=1)
        codes = jnp.where(known >= 0, known, jnp.where(guesses < 0, -1, likeliest).astype(known.dtype))
        return codes, Probe(*(trust * own + more for own, more in zip(start, added, strict=True)))

    def of_replicate(_: None) -> tuple[tuple[Array | None, ...], Probe]:
        starts = (Probe(*(part[span] for part in truth.start)) for span in spans([len(c.groups) for c in concepts]))
        codes, probes = zip(*map(of_concept, (c.codes for c in concepts), truth.codes, starts), strict=True)
        return codes, Probe(*map(jnp.concatenate, zip(*probes, strict=True)))

    every_row = Side(jnp.minimum(reference.counts + split.target.counts, 1), rows)
    return Corrected(every_row if truth.is_all_guessed else reference, *chunked_call(of_replicate, Widths(1, 4)))
