"""A method fitted once on a whole gallery, to apply to new queries. docs/formats/debiaser.md describes its file."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, UInt64

from wring_jax import limits
from wring_jax.audit.inputs.concepts import embed_rewrites, unit_rows
from wring_jax.audit.inputs.copies import row_hashes
from wring_jax.audit.inputs.labelled import Labelled, text_embedder, texts_of
from wring_jax.audit.inputs.settings import check_strength, settle_depths
from wring_jax.data.concepts import columns_of
from wring_jax.data.embedded import is_embedded
from wring_jax.data.names import some
from wring_jax.data.store import Store
from wring_jax.data.text.queries import one_or_many
from wring_jax.data.vectors import refuse_codes
from wring_jax.deploy import file, named_groups, serving
from wring_jax.deploy.export import formats
from wring_jax.deploy.serving import short_name
from wring_jax.embedding.inputs import as_queries
from wring_jax.errors import InputError, warn
from wring_jax.files import refuse_existing
from wring_jax.formatting import joined
from wring_jax.kernels.edits import Edited
from wring_jax.kernels.flags import FATAL, Flag, explain
from wring_jax.kernels.vectors import as_float
from wring_jax.methods.base import Method, State
from wring_jax.methods.custom import is_custom
from wring_jax.methods.evidence import Evidence
from wring_jax.methods.precomputed import Fitted, Fix, Served
from wring_jax.methods.survey import reranks
from wring_jax.programs import run_compiled


@dataclass(frozen=True)
class _Static:
    """The part of a debiaser that is not a leaf. Two that differ only in their rows can be stacked."""

    record: str
    fitted_rows: Any = field(compare=False)


class _Opened(NamedTuple):
    """Queries that have passed every check. `store` is None where they came as a bare array."""

    rows: Float[np.ndarray, "queries dim"]
    lengths: Float[np.ndarray, " queries"]
    store: Store | None


class _Explained(NamedTuple):
    """For each query: its vector, its text, the concepts that it was debiased for, its flags and a note."""

    vectors: Float[np.ndarray, "queries dim"]
    texts: Sequence[str] | None
    debiased: np.ndarray
    flags: Int[np.ndarray, " queries"]
    notes: list[str]

    def name(self, row: int) -> str:
        return f"query {row + 1}" if self.texts is None else self.texts[row]


def _with_lengths(rows: Float[np.ndarray, "queries dim"], store: Store | None) -> _Opened:
    with np.errstate(over="ignore"):
        rows = np.asarray(rows, np.float32)
    return _Opened(rows, np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64)), store)


def _key(seed: int) -> PRNGKeyArray:
    return jax.random.key(np.uint32(seed % 2**32))


@lru_cache(16)
def _host_key(seed: int) -> PRNGKeyArray:
    """A key for calls outside jit. To make it takes as long as to edit a query."""
    with jax.set_mesh(None):
        return _key(seed)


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
        return self._edit_vectors(queries, strength).vectors

    def _refuse_reranker(self) -> None:
        if reranks(self.method):
            raise InputError(
                f"{short_name(self.method)} reorders results, so no query vector stands for it. In Python, pass the "
                "index's candidates to Debiaser.rerank; or fit a method that edits queries, such as quantile."
            )

    def _edit_vectors(self, queries: Any, strength: Any) -> Edited:
        if isinstance(queries, str) or np.shape(queries)[-1:] != (self.record["dimensions"],):
            raise InputError(
                f"A debiaser is called on vectors of {self.record['dimensions']} dimensions. For text, use apply."
            )
        if self.record["phrases"]:
            raise InputError(f"{short_name(self.method)} rewrites each query's text. Use apply, with the texts.")
        vectors = as_float(queries)
        fitted = self._fitted(math.prod(vectors.shape[:-1]), vectors.dtype)
        return run_compiled(serving.edit_vectors, fitted, vectors, self._partial_strength(strength, vectors.dtype))

    def _fitted(self, queries: int, dtype: Any = np.float32, key: PRNGKeyArray | None = None, **changes: Any) -> Fitted:
        """The method, its state and its evidence, ready to edit this many queries."""
        key = _key(self.record["seed"]) if key is None else key
        fitted = Fitted(self.method, self._state, replace(self._evidence, key=key, **changes))
        # A user's method is traced for each use, since it may read weights that have changed.
        return (
            fitted._replace(method=serving.surveyed(fitted, queries, dtype).method)
            if is_custom(self.method)
            else fitted
        )

    def _partial_strength(self, strength: Any, dtype: Any) -> Float[Array, ""] | None:
        """The strength, by default the fitted one; or None for the whole edit, which then needs no `weaken`."""
        strength = self._strength if strength is None else strength
        if np.ndim(strength):
            raise InputError(f"`strength` is {strength!r}. Give one number, and sweep several with jax.vmap.")
        return None if isinstance(strength, int | float) and strength == 1 else jnp.asarray(strength, dtype)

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
        single = getattr(queries, "ndim", None) == 1 and not isinstance(queries, pd.Series) and is_embedded(queries)
        queries = queries[None] if single else queries
        explained = self._explained(queries, texts, words, skip, strength, edit_named, model)
        noted: dict[str, list[str]] = {}
        for row, note in enumerate(explained.notes):
            if note:
                noted.setdefault(note, []).append(repr(explained.name(row)))
        for note, names in noted.items():
            warn(f"{some(names)}: {note}.")
        return explained.vectors[0] if single else explained.vectors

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
        explained = self._explained(queries, texts, words, skip, strength, edit_named, model)
        table = {
            "query": list(map(explained.name, range(len(explained.vectors)))),
            "edited": explained.debiased != "",
            "stopped_short": explained.flags == Flag.STOPPED_SHORT,
            "note": explained.notes,
            "debiased": explained.debiased,
        }
        return explained.vectors, pd.DataFrame(table)

    def _opened(self, queries: Any, model: Any) -> _Opened:
        # A store takes longer to make than a query to edit, and has nothing to add to a sound array.
        is_array = isinstance(queries, np.ndarray) and queries.dtype in (np.float32, np.float64) and not model
        if is_array and queries.shape[1:] == (self.record["dimensions"],) and 0 < len(queries) <= limits.QUERIES:
            refuse_codes(queries, "the embeddings")
            opened = _with_lengths(queries, None)
            if opened.lengths.all() and np.isfinite(opened.lengths).all():
                return opened
        store = as_queries(queries, self._placeholder, model=model)
        return _with_lengths(store.embeddings, store)

    def _explained(
        self,
        queries: Any,
        texts: named_groups.Texts,
        words: named_groups.ExtraWords,
        skip: str | Sequence[str],
        strength: float | None,
        edit_named: bool,
        model: str | Path | None,
    ) -> _Explained:
        concepts, pooled = self.record["concepts"], self.record.get("pooled", {})
        words = named_groups.checked_words(named_groups.with_pooled(concepts, pooled), self.record.get("words"), words)
        skipped = named_groups.checked_skip(concepts, skip)
        queries = one_or_many(queries)
        if self.record["phrases"] or not is_embedded(queries):
            serving.require_model(self.record, model)
        opened = self._opened(queries, model)
        store, count = opened.store, len(opened.rows)
        strength = check_strength(self._strength if strength is None else strength)
        if texts is None:
            query_texts = None if store is None else texts_of(store)
        else:
            query_texts = named_groups.checked_texts(texts, count)

        # Many queries make few different requests, so each of those is settled once.
        requests, made = named_groups.asked_groups(query_texts or [""] * count, concepts, pooled, words)
        remainders = [named_groups.without(concepts, [*skipped, *(() if edit_named else asked)]) for asked in requests]
        debiasers = {debias: self._for(debias) for debias in remainders}
        debiased = np.array([debias if debiasers[debias] else "" for debias in remainders])[made]

        vectors, flags = np.empty_like(opened.rows, order="C"), np.zeros(count, np.int32)
        vectors[debiased == ""] = opened.rows[debiased == ""]
        for debias, debiaser in debiasers.items():
            if debiaser:
                for rows, edited in debiaser._edits(
                    opened, np.flatnonzero(debiased == debias), query_texts, strength, model
                ):
                    vectors[rows], flags[rows] = edited

        def note(request: int, flag: int) -> str:
            debias = remainders[request]
            reason = named_groups.note(requests[request], skipped, edit_named, debias, bool(debiasers[debias]))
            return "; ".join(filter(None, (reason, explain(flag))))

        cases = list(zip(made.tolist(), flags.tolist(), strict=True))
        notes = {case: note(*case) for case in set(cases)}
        explained = _Explained(vectors, query_texts, debiased, flags, [notes[case] for case in cases])
        if (failed := np.flatnonzero(flags & FATAL)).size:
            where, cause = "the queries" if store is None else store.name, explain(int(flags[failed[0]]) & FATAL)
            raise InputError(f"{where}: {str(explained.name(failed[0]))!r} cannot be debiased: {cause}. Leave it out.")
        return explained

    def _for(self, debias: str) -> "Debiaser | None":
        """The debiaser for all or some of the concepts, if it was fitted."""
        if debias == named_groups.without(self.record["concepts"], ()):
            return self
        narrower = self._narrower.get(debias)
        return narrower and replace(narrower, _evidence=replace(narrower._evidence, gallery=self._evidence.gallery))

    def _edits(
        self,
        queries: _Opened,
        chosen: Int[np.ndarray, " chosen"],
        texts: Sequence[str] | None,
        strength: float,
        model: Any,
    ) -> Iterator[tuple[Int[np.ndarray, " batch"], tuple[Float[np.ndarray, "batch dim"], Int[np.ndarray, " batch"]]]]:
        """Each batch of the chosen rows, with its edited queries at their own lengths, and their flags."""
        # Batches are padded to one of a few sizes, since each size is compiled.
        size = 1 if len(chosen) == 1 else 16 if len(chosen) <= 64 else 128
        searches = self._evidence.gallery is not None or self._evidence.reference is not None
        if len(chosen) > 4096 and not (searches or is_custom(self.method)):  # those may need much memory for each query
            size = 512
        fitted = self._fitted(size, key=_host_key(self.record["seed"]))
        level = self._partial_strength(strength, np.float32)
        for start in range(0, len(chosen), size):
            rows = chosen[start : start + size]
            padded = np.minimum(np.arange(size), len(rows) - 1)
            if self.record["phrases"]:
                embed = text_embedder(self._placeholder, model, False)
                rewrites = embed_rewrites(embed, texts and [texts[row] for row in rows], self.record["phrases"])
                fitted = fitted._replace(evidence=replace(fitted.evidence, rewrites=rewrites[padded]))
            units, lengths = queries.rows[rows[padded]], queries.lengths[rows[padded], None]
            units /= lengths
            vectors, flags = map(np.asarray, run_compiled(serving.edit_unit_queries, fitted, units, level))
            yield rows, ((vectors * lengths)[: len(rows)], flags[: len(rows)])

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
        single = getattr(query, "ndim", None) == 1 and is_embedded(query)
        explained = self._explained(query[None] if single else query, text, words, skip, None, edit_named, None)
        vectors, rows = explained.vectors, self._opened(np.asarray(candidates), None).rows
        if len(vectors) != 1:
            raise InputError(f"rerank takes one query and its candidates, and {len(vectors):,} queries are given.")
        k = self.record["top_k"] if top_k is None else settle_depths(top_k, len(rows), "the list of candidates")[0]
        debiased = explained.debiased.item()
        reranker, strength = self._for(debiased) or self, np.float32(self._strength if debiased else 0)

        def order(rows: Float[np.ndarray, "candidates dim"]) -> Int[np.ndarray, " top_k"]:
            count = len(rows)
            if not is_custom(self.method):  # a user's method may not expect padding
                rows = serving.padded_candidates(rows, self.method.candidates(k) or k)
            fitted = reranker._fitted(1, key=_host_key(self.record["seed"]), top_k=min(k, len(rows)))
            ordered = run_compiled(serving.order_candidates, fitted, vectors[0], rows, np.int32(count), strength)
            return np.asarray(ordered)[:count]

        positions, unpadded = order(rows), serving.without_padding(rows)
        if positions.max() < len(unpadded):
            return positions
        if not len(unpadded):
            raise InputError(
                "Every candidate is the same row. If the index gave only its padding of -1, it found none."
            )
        warn(
            f"The last {len(rows) - len(unpadded):,} candidates are one row, as when an index pads its list with -1, "
            "so they are left out. Pass only the rows that the index found."
        )
        return order(unpadded)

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
        formats.export(self._contents(), self, Path(path), format, edit_named, model, overwrite)

    def _contents(self) -> file.Contents:
        narrower = {debias: debiaser._contents() for debias, debiaser in self._narrower.items()}
        return file.Contents(self.method, self.record, self._state, self._evidence, self._fitted_rows, narrower)

    @classmethod
    def _of(cls, contents: file.Contents) -> "Debiaser":
        method, record, state, evidence, fitted_rows, parts = contents
        narrower = {debias: cls._of(part) for debias, part in parts.items()}
        return cls(method, record, state, evidence, fitted_rows, narrower)

    def __repr__(self) -> str:
        return f"Debiaser({short_name(self.method)!r}, {list(self.record['concepts'])}, model={self.record['model']!r})"

    @property
    def _strength(self) -> float:
        return self.record["strength"]

    def _serve_vectors(self, queries: Float[Array, "queries dim"], strength: Any) -> Served:
        edited = self._edit_vectors(queries[:, None], strength)
        if not reranks(self.method):
            return Served(edited)
        return Served(edited, (self._fitted(len(queries), queries.dtype),), jnp.zeros(len(queries), jnp.int32))

    def _serve(self, queries: Store, gallery: Store, strengths: Sequence[float], model: Any) -> Served:
        as_queries(self._placeholder, gallery)  # refuses another model's gallery
        if self.record["phrases"]:
            model = model or gallery.model  # a file may lack the path to a local model
        explained = [self.explain(queries, strength=strength, model=model) for strength in strengths]
        notes = explained[0][1]
        if spared := notes.loc[~notes["edited"], "query"].tolist():
            warn(f"The debiaser leaves {len(spared):,} queries that name a group: {some(list(map(repr, spared)))}.")
        vectors: Any = np.stack([unit_rows(vectors) for vectors, _ in explained], axis=1)
        flags: Any = np.stack([np.int32(Flag.STOPPED_SHORT) * table["stopped_short"] for _, table in explained], axis=1)
        edited = Edited(vectors, flags.astype(np.int32))
        if not reranks(self.method):
            return Served(edited)
        reranked_by, debiased = pd.factorize(notes["debiased"].where(notes["edited"]))
        rerankers = tuple((self._for(name) or self)._fitted(len(queries)) for name in debiased)
        return Served(edited, rerankers, reranked_by.astype(np.int32))

    def _caveats(self, labelled: Labelled, depths: Sequence[int]) -> Iterator[str]:
        if share := self._share_fitted_on(labelled):
            if labelled.settings.split_name != "none":
                raise InputError(
                    f"The debiaser was fitted on rows of {labelled.store.name}, so no split of it holds them out. To "
                    "measure it on this very gallery, give `split` none. To learn how it does on new rows, audit it "
                    f"on other rows, or name {short_name(self.method)} in `methods`, which fits it in each replicate."
                )
            yield f"is measured on rows that it was fitted on ({share:.0%} of those are in the gallery)."
        if (k := self.record["top_k"]) not in depths and "top_k" in serving.surveyed(self._fitted(1), 1).reads:
            yield f"was fitted for the top {k:,}, which this audit does not measure. Add that depth to `top_k`."
        fitted, audited = self.record["concepts"], [c.name for spec in labelled.specs for c in spec.concepts]
        if not columns_of(*fitted) & columns_of(*audited):
            yield f"was fitted for {joined(list(fitted))}, and `debias` names {joined(audited)}. Check the file."

    def _share_fitted_on(self, labelled: Labelled) -> float:
        if self._fitted_rows is not None:
            if not len(hashes := np.unique(self._fitted_rows)):  # it learned from no labels
                return 0.0
            ours = row_hashes(np.asarray(labelled.rows.rows), np.arange(len(labelled.store)))
            if share := float(np.isin(hashes, ours).mean()):
                return share
        # A file of version 1 has no hashes, and rows that were rescaled have others. Both still give the same means.
        (name, groups), *_ = self.record["concepts"].items()
        for concept in labelled.concepts_to_measure():
            if concept.name == name and len(concept.groups) == len(groups):
                return float(np.allclose(labelled.means(concept), self._evidence.means[: len(groups)], atol=1e-5))
        return 0.0

    @cached_property
    def _placeholder(self) -> Store:
        return serving.placeholder_gallery(self.record)


def load_debiaser(path: str | Path) -> Debiaser:
    """Open the file that `wring fit` or `Debiaser.save` wrote. A method of your own must be registered first."""
    return Debiaser._of(file.read(path))
