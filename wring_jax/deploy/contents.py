"""All that a debiaser holds, as its file, its exports, its queries and an audit read it."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt64

from wring_jax.deploy import named_groups, serving
from wring_jax.deploy.serving import Seeded
from wring_jax.errors import InputError
from wring_jax.kernels.edits import Edited
from wring_jax.kernels.vectors import as_float
from wring_jax.methods.base import Method, State
from wring_jax.methods.custom import is_custom
from wring_jax.methods.evidence import Evidence
from wring_jax.programs import run_once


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

    def seeded(self, queries: int, dtype: Any = np.float32, **changes: Any) -> Seeded:
        """The method, its state and its evidence, ready to edit this many queries."""
        evidence = replace(self.evidence, **changes) if changes else self.evidence
        seeded = Seeded(self.method, self.state, evidence, np.uint32(self.record["seed"] % 2**32))
        if not is_custom(self.method):
            return seeded
        # A user's method is traced for each use, since it may read weights that have changed.
        return seeded._replace(method=serving.surveyed(seeded, queries, dtype).method)

    def partial_strength(self, strength: Any, dtype: Any) -> Float[Array, ""] | None:
        """The strength, by default the fitted one; or None for the whole edit, which then needs no `weaken`."""
        strength = self.record["strength"] if strength is None else strength
        if np.ndim(strength):
            raise InputError(f"`strength` is {strength!r}. Give one number, and sweep several with jax.vmap.")
        return None if isinstance(strength, int | float) and strength == 1 else jnp.asarray(strength, dtype)

    def edit(self, queries: Any, strength: Any = None, run: Callable[..., Any] = run_once) -> Edited:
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
        seeded = self.seeded(math.prod(vectors.shape[:-1]), vectors.dtype)
        return run(serving.edit_vectors, seeded, vectors, self.partial_strength(strength, vectors.dtype))
