"""Finding each concept's groups along an axis that lists the groups of several."""

from itertools import accumulate, pairwise

from jaxtyping import Array, Float

from wring_jax.kernels.subspace import contrasts
from wring_jax.methods.base import Evidence


def spans(sizes: tuple[int, ...]) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]


def mean_gaps(evidence: Evidence) -> tuple[Float[Array, "gaps dim"], int]:
    """The differences between group means, and how many of them, at the front, belong to the debiased concepts."""
    return contrasts(evidence.means, evidence.sizes + evidence.kept), sum(evidence.sizes) - len(evidence.sizes)
