"""All that a debiaser holds, as its file, its exports, its queries and an audit read it."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, UInt64

from wring_jax.deploy import named_groups, serving
from wring_jax.errors import InputError
from wring_jax.kernels.edits import Edited
from wring_jax.kernels.vectors import as_float
from wring_jax.methods.base import Method, State
from wring_jax.methods.custom import is_custom
from wring_jax.methods.evidence import Evidence
from wring_jax.methods.precomputed import Fitted
from wring_jax.programs import run_compiled


def _key(seed: int) -> PRNGKeyArray:
    return jax.random.key(np.uint32(seed % 2**32))


@lru_cache(16)
def host_key(seed: int) -> PRNGKeyArray:
    """A key for calls outside jit. To make it takes as long as to edit a query."""
    with jax.set_mesh(None):
        return _key(seed)


class Contents(NamedTuple):
    """`narrower` has the debiasers of only some of the concepts, less the gallery, which they share with this one."""

    method: Method
    record: dict[str, Any]
    state: State
    evidence: Evidence
    fitted_rows: UInt64[np.ndarray, " hashes"] | None
    narrower: dict[str, "Contents"]

    def only_for(self, debias: str) -> "Contents | None":
        """The debiaser for all or some of the concepts, if it was fitted."""
        if debias == named_groups.without(self.record["concepts"], ()):
            return self
        narrower = self.narrower.get(debias)
        return narrower and narrower._replace(evidence=replace(narrower.evidence, gallery=self.evidence.gallery))

    def fitted(self, queries: int, dtype: Any = np.float32, key: PRNGKeyArray | None = None, **changes: Any) -> Fitted:
        """The method, its state and its evidence, ready to edit this many queries."""
        key = _key(self.record["seed"]) if key is None else key
        fitted = Fitted(self.method, self.state, replace(self.evidence, key=key, **changes))
        if not is_custom(self.method):
            return fitted
        # A user's method is traced for each use, since it may read weights that have changed.
        return fitted._replace(method=serving.surveyed(fitted, queries, dtype).method)

    def partial_strength(self, strength: Any, dtype: Any) -> Float[Array, ""] | None:
        """The strength, by default the fitted one; or None for the whole edit, which then needs no `weaken`."""
        strength = self.record["strength"] if strength is None else strength
        if np.ndim(strength):
            raise InputError(f"`strength` is {strength!r}. Give one number, and sweep several with jax.vmap.")
        return None if isinstance(strength, int | float) and strength == 1 else jnp.asarray(strength, dtype)

    def edit(self, queries: Any, strength: Any) -> Edited:
        """The edit of bare vectors, as a pure function."""
        if isinstance(queries, str) or np.shape(queries)[-1:] != (self.record["dimensions"],):
            raise InputError(
                f"A debiaser is called on vectors of {self.record['dimensions']} dimensions. For text, use apply."
            )
        if self.record["phrases"]:
            raise InputError(
                f"{serving.short_name(self.method)} rewrites each query's text. Use apply, with the texts."
            )
        vectors = as_float(queries)
        fitted = self.fitted(math.prod(vectors.shape[:-1]), vectors.dtype)
        return run_compiled(serving.edit_vectors, fitted, vectors, self.partial_strength(strength, vectors.dtype))
