"""A method fitted once on a whole gallery, to apply to new queries. docs/formats/debiaser.md describes its file."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, ArrayLike, Float, Int, UInt64

from wring_jax.data.embedded import is_embedded
from wring_jax.deploy import audited, file, named_groups
from wring_jax.deploy.contents import Contents
from wring_jax.deploy.export import formats
from wring_jax.deploy.queries import Options, explained, opened
from wring_jax.deploy.reranking import reranked
from wring_jax.deploy.serving import short_name
from wring_jax.errors import InputError
from wring_jax.files import refuse_existing
from wring_jax.methods.base import Method, State
from wring_jax.methods.evidence import Evidence
from wring_jax.methods.precomputed import Fix, Served
from wring_jax.methods.survey import reranks


@dataclass(frozen=True)
class _Static:
    """The part of a debiaser that is not a leaf. Two that differ only in their rows can be stacked."""

    record: str
    fitted_rows: Any = field(compare=False)


def _is_one_vector(queries: Any) -> bool:
    return getattr(queries, "ndim", None) == 1 and not isinstance(queries, pd.Series) and is_embedded(queries)


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False, repr=False)
class Debiaser(Fix):
    """What `fit` returns and `load_debiaser` opens. It is a pytree, and calling it is pure.

    Attributes:
        method: The method and its settings.
        record: The concepts and their groups, the model, and the other settings.
    """

    method: Method
    record: dict[str, Any]
    _state: State
    _evidence: Evidence
    _fitted_rows: UInt64[np.ndarray, " hashes"] | None = None
    # For queries that ask for a group: the debiasers of the other concepts. They share this one's gallery.
    _narrower: dict[str, "Debiaser"] = field(default_factory=dict)

    def tree_flatten(self) -> tuple[tuple[Any, ...], _Static]:
        leaves = self.method, self._state, self._evidence, self._narrower
        return leaves, _Static(json.dumps(self.record), self._fitted_rows)

    @classmethod
    def tree_unflatten(cls, static: _Static, leaves: tuple[Any, ...]) -> "Debiaser":
        return cls(leaves[0], json.loads(static.record), leaves[1], leaves[2], static.fitted_rows, leaves[3])

    def __call__(
        self, queries: Float[ArrayLike, "*batch dim"], strength: Float[ArrayLike, ""] | None = None
    ) -> Float[Array, "*batch dim"]:
        """The edit of every query vector, under jit, vmap and grad. Where it is undefined, the row is NaN.

        It reads no text, so unlike `apply` it also edits the queries that name a group.
        """
        self._refuse_reranker()
        return self._contents().edit(queries, strength).vectors

    def _refuse_reranker(self) -> None:
        if reranks(self.method):
            raise InputError(
                f"{short_name(self.method)} reorders results, so no query vector stands for it. In Python, pass the "
                "index's candidates to Debiaser.rerank; or fit a method that edits queries, such as quantile."
            )

    def apply(
        self,
        queries: Any,
        *,
        texts: named_groups.Texts = None,
        words: named_groups.ExtraWords = None,
        skip: str | Sequence[str] = (),
        strength: float | None = None,
        edit_named: bool = False,
        model: str | Path | None = None,
    ) -> Float[np.ndarray, "*queries dim"]:
        """Debiased query vectors, to search by dot product among unit image embeddings.

        A query whose text asks for a group ("a female doctor") is not debiased for that concept, with a warning.

        Args:
            texts: The text of each vector, where the queries are vectors.
            words: More words that ask for a group, as in {"Female": ["wahine"]}, beside those given to `fit`.
            skip: Concepts to leave alone, whatever the text says.
            strength: It overrides the fitted one.
            edit_named: Debias for every concept that is not skipped, whatever the text says.
            model: Another name or folder for the same weights.
        """
        self._refuse_reranker()
        single, options = _is_one_vector(queries), Options(texts, words, skip, strength, edit_named, model)
        result = explained(self._contents(), queries[None] if single else queries, options)
        result.warn()
        return result.vectors[0] if single else result.vectors

    def explain(
        self,
        queries: Any,
        *,
        texts: named_groups.Texts = None,
        words: named_groups.ExtraWords = None,
        skip: str | Sequence[str] = (),
        strength: float | None = None,
        edit_named: bool = False,
        model: str | Path | None = None,
    ) -> tuple[Float[np.ndarray, "queries dim"], pd.DataFrame]:
        """As `apply`, with a table in place of warnings: what each query was debiased for, and why.

        For a reranker, the vectors are those with which to fetch the candidates.
        """
        result = explained(self._contents(), queries, Options(texts, words, skip, strength, edit_named, model))
        return result.vectors, result.table()

    def rerank(
        self,
        query: Any,
        candidates: Float[ArrayLike, "candidates dim"],
        top_k: int | None = None,
        *,
        text: str | None = None,
        words: named_groups.ExtraWords = None,
        skip: str | Sequence[str] = (),
        edit_named: bool = False,
    ) -> Int[np.ndarray, " top_k"]:
        """The positions of one query's results among the embeddings of its candidates, in the order to show.

        Ask the index for `debiaser.method.candidates(top_k)` rows. `top_k` is by default the fitted one. As in `apply`,
        the results are not balanced for a concept whose group the query asks for. Leave out the -1 with which an index
        pads a short list.
        """
        if not reranks(self.method):
            raise InputError(
                f"{short_name(self.method)} edits queries, so use apply. To reorder, fit the method rerank."
            )
        contents, options = self._contents(), Options(text, words, skip, edit_named=edit_named)
        query = query[None] if _is_one_vector(query) else query
        found = explained(contents, query, options)
        return reranked(contents, found, opened(self.record, np.asarray(candidates)).rows, top_k)

    def save(self, path: str | Path, overwrite: bool = False, *, include_gallery: bool = False) -> None:
        """Write the debiaser as a safetensors file, whole or not at all.

        Args:
            include_gallery: Write it even if embeddings of the gallery can be read out of the file.
        """
        refuse_existing([Path(path)], overwrite)
        if not include_gallery and (held := file.embeddings_held(self._contents())):
            raise InputError(f"{held}; or give `include_gallery`, and guard the file as you do the gallery.")
        file.write(Path(path), self._contents())

    def export(
        self,
        path: str | Path,
        format: Literal["matrix", "checkpoint", "onnx"],
        *,
        edit_named: bool = False,
        model: str | Path | None = None,
        overwrite: bool = False,
    ) -> None:
        """Write the edit in a form that runs without JAX. It reads no text, so it edits every query.

        Args:
            path: The file or, for a checkpoint, the folder.
            format: "onnx" maps the input `queries` to the edited vectors. For a linear edit, "matrix" is a .npy M such
                that `queries @ M` ranks as `apply` does, and "checkpoint" is the model with M in its text projection.
            edit_named: Export it even if words can name its groups, as "a female doctor" does.
            model: For a checkpoint, another name or folder for the same weights.
        """
        formats.export(self._contents(), Path(path), format, edit_named, model, overwrite)

    def _contents(self) -> Contents:
        narrower = {debias: debiaser._contents() for debias, debiaser in self._narrower.items()}
        return Contents(self.method, self.record, self._state, self._evidence, self._fitted_rows, narrower)

    @classmethod
    def _of(cls, contents: Contents) -> "Debiaser":
        method, record, state, evidence, fitted_rows, parts = contents
        narrower = {debias: cls._of(part) for debias, part in parts.items()}
        return cls(method, record, state, evidence, fitted_rows, narrower)

    def __repr__(self) -> str:
        return f"Debiaser({short_name(self.method)!r}, {list(self.record['concepts'])}, model={self.record['model']!r})"

    @property
    def _strength(self) -> float:
        return self.record["strength"]

    def _serve_vectors(self, queries: Float[Array, "queries dim"], strength: Any) -> Served:
        return audited.served_vectors(self._contents(), queries, strength)

    def _serve(self, queries: Any, gallery: Any, strengths: Sequence[float], model: Any) -> Served:
        return audited.served(self._contents(), queries, gallery, strengths, model)

    def _caveats(self, data: Any, depths: Sequence[int]) -> Iterator[str]:
        return audited.caveats(self._contents(), data, depths)


def load_debiaser(path: str | Path) -> Debiaser:
    """Open the file that `wring fit` or `Debiaser.save` wrote. A method of your own must be registered first."""
    return Debiaser._of(file.read(path))
