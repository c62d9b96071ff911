"""A method fitted once on a whole gallery, to apply to new queries. docs/formats/debiaser.md describes its file."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, ArrayLike, Float, Int, UInt64

from wring_jax.audit.concepts import embed_rewrites, unit_rows
from wring_jax.audit.copies import row_hashes
from wring_jax.audit.prepare import Inputs, text_embedder, texts_of
from wring_jax.audit.settings import check_strength, settle_depths
from wring_jax.data.names import some
from wring_jax.data.store import Store, is_embedded
from wring_jax.data.text.queries import one_or_many
from wring_jax.deploy import file, named_groups
from wring_jax.deploy.export import formats
from wring_jax.deploy.serving import edit_queries, order_candidates, short_name
from wring_jax.embedding.inputs import as_queries
from wring_jax.errors import InputError, warn
from wring_jax.files import refuse_existing
from wring_jax.kernels.edits import Edited
from wring_jax.kernels.flags import FATAL, Flag, explain, flag_if
from wring_jax.kernels.vectors import as_float, scaled_norm, unit
from wring_jax.methods import custom, pytree, registry
from wring_jax.methods.base import Evidence, Method, Reference, Searched, State
from wring_jax.methods.needs import directions_of, reads_rewrites, reranks
from wring_jax.methods.precomputed import Fitted, Fix, Served
from wring_jax.programs import run_compiled
from wring_jax.ranking.sums import group_means

_BATCH = 128
_SAVED_EVIDENCE = ("means", "goal", "targeted", "directions", "prompts", "words")


@dataclass(frozen=True)
class _About:
    """The part of a debiaser that is not a leaf. Two that differ only in their rows can be stacked."""

    record: str
    fitted_rows: Any = field(compare=False)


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

    def tree_flatten(self) -> tuple[tuple[Any, ...], _About]:
        leaves = self.method, self._state, self._evidence, self._narrower
        return leaves, _About(json.dumps(self.record), self._fitted_rows)

    @classmethod
    def tree_unflatten(cls, about: _About, leaves: tuple[Any, ...]) -> "Debiaser":
        return cls(leaves[0], json.loads(about.record), leaves[1], leaves[2], about.fitted_rows, leaves[3])

    def __call__(
        self, queries: Float[ArrayLike, "*batch dim"], strength: Float[ArrayLike, ""] | None = None
    ) -> Float[Array, "*batch dim"]:
        """The edit of every query vector, under jit, vmap and grad. Where it is undefined, the row is NaN.

        It reads no text, so unlike `apply` it also edits the queries that name a group.
        """
        if isinstance(queries, str) or np.shape(queries)[-1:] != (self.record["dimensions"],):
            raise InputError(
                f"A debiaser is called on vectors of {self.record['dimensions']} dimensions. For text, use apply."
            )
        if reads_rewrites(self.method):
            raise InputError(f"{short_name(self.method)} rewrites each query's text. Use apply, with the texts.")
        vectors = as_float(queries)
        flat = vectors.reshape(-1, vectors.shape[-1])
        edited, flags = self._edit_units(unit(flat), strength)
        return jnp.where((flags & FATAL == 0)[:, None], edited * scaled_norm(flat)[:, None], jnp.nan).reshape(
            vectors.shape
        )

    def _fitted(self, queries: Any, **evidence: Any) -> Fitted:
        """The method as it is now, since a user's may read weights that have changed, with its state and evidence."""
        facts = replace(self._evidence, key=jax.random.key(np.uint32(self.record["seed"] % 2**32)), **evidence)
        if not custom.is_custom(self.method):
            return Fitted(self.method, self._state, facts)
        shapes = facts
        if directions_of(self.method) in ("nearest", "query-text"):
            shapes = replace(facts, directions=np.zeros((len(queries), sum(facts.sizes), queries.shape[1]), np.float32))
        return Fitted(custom.traced_when_fitted(self.method, self._state, queries, shapes), self._state, facts)

    def _edit_units(self, queries: Any, strength: Any, rewrites: Any = None) -> Edited:
        strength = self._strength if strength is None else strength
        level = None if isinstance(strength, int | float) and strength == 1 else jnp.asarray(strength, queries.dtype)
        return run_compiled(edit_queries, self._fitted(queries, rewrites=rewrites), queries, level)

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
        if reranks(self.method):
            warn(f"{short_name(self.method)} works on the results: pass the index's candidates to rerank.")
        single = getattr(queries, "ndim", None) == 1 and not isinstance(queries, pd.Series) and is_embedded(queries)
        queries = queries[None] if single else queries
        vectors, notes = self.explain(
            queries, texts=texts, words=words, skip=skip, strength=strength, edit_named=edit_named, model=model
        )
        for note, rows in notes[notes["note"] != ""].groupby("note", sort=False):
            warn(f"{some([repr(text) for text in rows['query']])}: {note}.")
        return vectors[0] if single else vectors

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
        """As `apply`, with a table in place of warnings: what each query was debiased for, and why."""
        concepts = self.record["concepts"]
        words = named_groups.checked_words(concepts, self.record.get("words"), words)
        skipped = named_groups.checked_skip(concepts, skip)
        asked = as_queries(one_or_many(queries), self._stand_in, model=model)
        level = check_strength(self._strength if strength is None else strength)
        known = texts_of(asked) if texts is None else named_groups.checked_texts(texts, len(asked))
        named = [named_groups.asked_groups(text, concepts, words) for text in known] if known else [{}] * len(asked)
        wanted = np.array([named_groups.without(concepts, [*skipped, *(() if edit_named else one)]) for one in named])

        vectors, flags = np.array(asked.embeddings, np.float32), np.zeros(len(asked), np.int32)
        debiasers = {name: found for name in dict.fromkeys(wanted.tolist()) if (found := self._for(name))}
        for name, debiaser in debiasers.items():
            rows = np.flatnonzero(wanted == name)
            own_texts = known and [known[row] for row in rows]
            vectors[rows], flags[rows] = debiaser._edit_rows(vectors[rows], own_texts, level, model)
        ids = asked.ids if texts is None else np.array(known, object)
        if (failed := np.flatnonzero(flags & FATAL)).size:
            cause = explain(int(flags[failed[0]]) & FATAL)
            raise InputError(f"{asked.name}: {str(ids[failed[0]])!r} cannot be debiased: {cause}. Leave it out.")
        edited = np.isin(wanted, list(debiasers))
        notes = [
            "; ".join(filter(None, [named_groups.note(one, skipped, edit_named, name, done), explain(int(flag))]))
            for one, name, done, flag in zip(named, wanted, edited, flags, strict=True)
        ]
        table = {"query": ids, "edited": edited, "stopped_short": flags == Flag.STOPPED_SHORT, "note": notes}
        return vectors, pd.DataFrame(table | {"debiased": np.where(edited, wanted, "")})

    def _for(self, debias: str) -> "Debiaser | None":
        """The debiaser for all or some of the concepts, if it was fitted."""
        if debias == named_groups.without(self.record["concepts"], ()):
            return self
        found = self._narrower.get(debias)
        return found and replace(found, _evidence=replace(found._evidence, gallery=self._evidence.gallery))

    def _edit_rows(
        self, queries: np.ndarray, texts: Sequence[str] | None, strength: float, model: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """The edited queries at their own lengths, and their flags."""
        parts = []
        for batch in (slice(start, start + _BATCH) for start in range(0, len(queries), _BATCH)):
            rewrites = None
            if reads_rewrites(self.method):
                embed = text_embedder(self._stand_in, model, False)
                rewrites = embed_rewrites(embed, texts and texts[batch], self.record["phrases"])
            parts.append(jax.device_get(self._edit_units(unit_rows(queries[batch]), strength, rewrites)))
        vectors, flags = map(np.concatenate, zip(*parts, strict=True))
        return vectors * np.linalg.norm(queries.astype(np.float64), axis=1, keepdims=True), flags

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
        the results are not balanced for a concept whose group the query asks for.
        """
        if not reranks(self.method):
            raise InputError(
                f"{short_name(self.method)} edits queries, so use apply. To reorder, fit the method rerank."
            )
        single = getattr(query, "ndim", None) == 1 and is_embedded(query)
        vectors, notes = self.explain(
            query[None] if single else query, texts=text, words=words, skip=skip, edit_named=edit_named
        )
        rows = np.asarray(as_queries(np.asarray(candidates), self._stand_in).embeddings, np.float32)
        if len(vectors) != 1:
            raise InputError(f"rerank takes one query and its candidates, and {len(vectors):,} queries are given.")
        (k,) = settle_depths(
            min(self.record["top_k"], len(rows)) if top_k is None else top_k, len(rows), "the list of candidates"
        )
        fitted = (self._for(notes["debiased"].item()) or self)._fitted(vectors, top_k=k)
        strength = np.float32(self._strength if notes["edited"].item() else 0)
        return np.asarray(run_compiled(order_candidates, fitted, vectors[0], rows, strength))

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """Write the debiaser as a safetensors file, whole or not at all."""
        refuse_existing([Path(path)], overwrite)
        file.write(Path(path), *self._stored())

    def export(
        self,
        path: str | Path,
        format: Literal["matrix", "checkpoint", "onnx"],
        *,
        model: str | Path | None = None,
        overwrite: bool = False,
    ) -> None:
        """Write the edit in a form that runs without JAX. It reads no text, so it edits every query.

        Args:
            path: The file or, for a checkpoint, the folder.
            format: "onnx" maps the input `queries` to the edited vectors. For a linear edit, "matrix" is a .npy M such
                that `queries @ M` ranks as `apply` does, and "checkpoint" is the model with M in its text projection.
            model: For a checkpoint, another name or folder for the same weights.
        """
        formats.export(self, short_name(self.method), Path(path), format, model, overwrite)

    def _stored(self) -> tuple[dict[str, Any], file.Arrays]:
        name = registry.name_of_kind(type(self.method))
        if name is None:
            raise InputError(
                f"{custom.name_of(self.method)} could not be loaded again. Write it as a Method, and call "
                "wj.methods.register first."
            )
        facts, arrays = self._evidence, file.Arrays()
        layout = {"state": file.outline(self._state, "state", arrays)}
        if custom.is_custom(self.method):
            settings = {key: value for key, value in pytree.attributes(self.method).items() if key != pytree.IDENTITY}
            layout |= {"class": name, "settings": file.outline(settings, "settings", arrays)}
        given = {"evidence": {name: getattr(facts, name) for name in _SAVED_EVIDENCE}, "fitted_rows": self._fitted_rows}
        for name, part in (given | {"reference": facts.reference, "gallery": facts.gallery}).items():
            file.outline(part, name, arrays)
        narrower = {}
        for number, (debias, debiaser) in enumerate(self._narrower.items()):
            narrower[debias], own = debiaser._stored()
            arrays |= {f"narrower.{number}.{name}": array for name, array in own.items()}
        return self.record | {"layout": layout, "narrower": narrower}, arrays

    def __repr__(self) -> str:
        return f"Debiaser({short_name(self.method)!r}, {list(self.record['concepts'])}, model={self.record['model']!r})"

    @property
    def _strength(self) -> float:
        return self.record["strength"]

    def _serve_vectors(self, queries: Float[Array, "queries dim"], strength: Any) -> Served:
        vectors = self(queries, strength)[:, None]
        edited = Edited(vectors, flag_if(jnp.isnan(vectors[..., 0]), Flag.NOT_FINITE))
        if not reranks(self.method):
            return Served(edited)
        return Served(edited, (self._fitted(queries),), jnp.zeros(len(queries), jnp.int32))

    def _serve(self, queries: Store, gallery: Store, strengths: Sequence[float], model: Any) -> Served:
        as_queries(self._stand_in, gallery)  # refuses another model's gallery
        each = [self.explain(queries, strength=strength, model=model) for strength in strengths]
        notes = each[0][1]
        if spared := notes.loc[~notes["edited"], "query"].tolist():
            warn(f"The debiaser leaves {len(spared):,} queries that name a group: {some(list(map(repr, spared)))}.")
        vectors: Any = np.stack([unit_rows(vectors) for vectors, _ in each], axis=1)
        flags: Any = np.stack([np.int32(Flag.STOPPED_SHORT) * table["stopped_short"] for _, table in each], axis=1)
        edited = Edited(vectors, flags.astype(np.int32))
        if not reranks(self.method):
            return Served(edited)
        reranked_by, debiased = pd.factorize(notes["debiased"].where(notes["edited"]))
        rerankers = tuple((self._for(name) or self)._fitted(vectors[:, 0]) for name in debiased)
        return Served(edited, rerankers, reranked_by.astype(np.int32))

    def _share_fitted_on(self, inputs: Inputs) -> float:
        if self._fitted_rows is not None:
            hashes, rows = np.unique(self._fitted_rows), np.arange(len(inputs.store))
            return float(np.isin(hashes, row_hashes(inputs.host_rows, rows)).mean()) if len(hashes) else 0.0
        # A file of version 1 has no hashes, but the same rows give the same means.
        (name, groups), *_ = self.record["concepts"].items()
        for concept in inputs.measured:
            if concept.name == name and len(concept.groups) == len(groups):
                arrays = inputs.gallery, inputs.as_measured(concept).codes
                means, _ = run_compiled(group_means, *arrays, np.ones(inputs.shape[0], np.uint8), groups=len(groups))
                return float(np.allclose(means, self._evidence.means[: len(groups)], atol=1e-5))
        return 0.0

    @cached_property
    def _stand_in(self) -> Store:
        """A gallery of the right width and model, against which queries are checked."""
        row = np.full((1, self.record["dimensions"]), 0.5, np.float32)
        return Store(
            np.array([""]),
            row,
            pd.DataFrame(),
            self.record["model"],
            self.record["revision"],
            name="the debiaser's gallery",
        )


def load_debiaser(path: str | Path) -> Debiaser:
    """Open the file that `wring fit` or `Debiaser.save` wrote. A method of your own must be registered first."""
    return _restored(*file.read(path), path)


def _restored(record: dict[str, Any], arrays: file.Arrays, path: str | Path) -> Debiaser:
    try:
        narrower = {
            debias: _restored(own, file.under(f"narrower.{number}", arrays), path)
            for number, (debias, own) in enumerate(record.pop("narrower", {}).items())
        }
        layout, given = record.pop("layout", {}), file.under("evidence", arrays)
        state = file.filled(layout["state"], arrays) if layout else file.under("state", arrays)
        # A file must never cause an import, so only registered names are looked up.
        kind = registry.kind_named(layout.get("class") or record["method"].partition(":")[0], path)
        if "settings" in layout:
            method = pytree.build(kind, file.filled(layout["settings"], arrays))
        else:
            method = registry.get(record["method"])
        sides: Any = {name: file.under(name, arrays) for name in ("reference", "gallery")}
        facts = Evidence(
            sizes=tuple(map(len, record["concepts"].values())),
            kept=tuple(map(len, record["kept"].values())),
            top_k=record["top_k"],
            reference=Reference(**sides["reference"]) if sides["reference"] else None,
            gallery=Searched(**sides["gallery"]) if sides["gallery"] else None,
            **{"targeted": ~np.isnan(given["goal"])} | given,  # version 1 has NaN where there is no target
        )
    except (TypeError, KeyError) as error:
        raise InputError(f"{path} cannot be read as a debiaser ({error!r}). Name a file from wring fit.") from None
    return Debiaser(method, record, state, facts, arrays.get("fitted_rows"), narrower)
