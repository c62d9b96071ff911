"""A method fitted once on a whole gallery, to apply to new queries. docs/formats/debiaser.md describes its file."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from wring_jax import __version__
from wring_jax.audit import evidence, inputs
from wring_jax.audit.brief import Labels, Target, embed_rewrites, listed, unit_rows
from wring_jax.audit.editing import anchors_of, single_threaded_lapack
from wring_jax.audit.gallery import Gallery
from wring_jax.audit.plan import share_memory
from wring_jax.audit.protocol import check_whole, settle_top_k, strengths_of
from wring_jax.data.names import some
from wring_jax.data.store import Store, check_rows, is_embedded
from wring_jax.data.text.prompts import named_groups
from wring_jax.embedding.inputs import as_gallery, as_queries
from wring_jax.errors import InputError, warn
from wring_jax.files import atomic_write, check_version, refuse_existing
from wring_jax.kernels.flags import FATAL, Flag, explain
from wring_jax.methods import registry
from wring_jax.methods.base import Directions, Evidence, Method, Reference, Searched
from wring_jax.methods.running import run_edit

FORMAT_VERSION = 1
_BATCH = 128

_fit = jax.jit(lambda method, facts: method.fit(facts))
_edit = jax.jit(run_edit)


@dataclass(frozen=True, eq=False, repr=False)
class Debiaser:
    """What `fit` returns and `load_debiaser` opens.

    Attributes:
        method: The method and its settings.
        record: The concepts and their groups, the model, and the other settings.
    """

    method: Method
    record: dict[str, Any]
    _arrays: dict[str, np.ndarray]

    def apply(
        self, queries: Any, *, strength: float | None = None, edit_named: bool = False, model: str | Path | None = None
    ) -> Float[np.ndarray, "*queries dim"]:
        """Debiased query vectors, to search by dot product among unit image embeddings.

        A query whose text names a group ("a female doctor") passes unedited, with a warning, unless `edit_named`.
        `strength` overrides the fitted one. `model` is another name or folder for the same weights.
        """
        single = getattr(queries, "ndim", None) == 1 and not isinstance(queries, pd.Series) and is_embedded(queries)
        vectors, notes = self.explain(
            queries[None] if single else queries, strength=strength, edit_named=edit_named, model=model
        )
        for note, rows in notes[notes["note"] != ""].groupby("note", sort=False):
            warn(f"{some([repr(text) for text in rows['query']])}: {note}.")
        return vectors[0] if single else vectors

    def explain(
        self, queries: Any, *, strength: float | None = None, edit_named: bool = False, model: str | Path | None = None
    ) -> tuple[Float[np.ndarray, "queries dim"], pd.DataFrame]:
        """As `apply`, with a table in place of warnings: whether each query was edited or stopped short, and why."""
        asked = as_queries(queries, self._stand_in, model=model)
        level, texts = (
            strengths_of(self.record["strength"] if strength is None else strength)[0],
            inputs.texts_of(asked),
        )
        original = np.array(asked.embeddings, np.float32)
        vectors, flags = self._edit_units(unit_rows(original), texts, level, model)
        if self.method.edits_images:
            folded = self.method.as_query(self._state, jax.numpy.asarray(vectors))
            if folded is None:
                raise InputError(f"{self.record['method']} edits images in a way that no query vector can stand for.")
            vectors = level * np.asarray(folded) + (1 - level) * vectors

        groups = self.record["concepts"].items()
        named = [[g for pair in groups for g in named_groups(text, *pair)] for text in texts or [""] * len(asked)]
        passed = np.array([bool(names) and not edit_named for names in named])
        flags = np.where(passed, 0, flags)
        if (failed := np.flatnonzero(flags & FATAL)).size:
            cause = explain(int(flags[failed[0]]) & FATAL)
            raise InputError(f"{asked.name}: {str(asked.ids[failed[0]])!r} cannot be debiased: {cause}. Leave it out.")
        notes = [
            f"names the group {' and '.join(names)}, so "
            + ("debiasing undoes what was asked" if edit_named else "it passes unedited")
            if names
            else explain(int(flag))
            for names, flag in zip(named, flags, strict=True)
        ]
        lengths = np.linalg.norm(original.astype(np.float64), axis=1, keepdims=True)
        table = {"query": asked.ids, "edited": ~passed, "stopped_short": flags == Flag.STOPPED_SHORT, "note": notes}
        return np.where(passed[:, None], original, vectors * lengths).astype(np.float32), pd.DataFrame(table)

    def _edit_units(
        self, queries: np.ndarray, texts: Sequence[str] | None, strength: float, model: str | Path | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The bare edit of unit queries, and its flags."""
        method, parts = self.method, []
        for start in range(0, len(queries), _BATCH):
            batch, facts = queries[start : start + _BATCH], self._evidence
            if evidence.reads_rewrites(method):
                embed = inputs.text_embedder(self._stand_in, model, False)
                rewrites = embed_rewrites(embed, texts and texts[start : start + _BATCH], self.record["phrases"])
                facts = replace(facts, rewrites=rewrites)
            if evidence.directions_of(method) == "query-text":
                facts = replace(facts, directions=facts.rewrites)
            elif evidence.directions_of(method) == "nearest":
                anchors = np.asarray(anchors_of(method, batch, facts))
                scores = self._side.gallery.scores(anchors)
                nearest = self._side.nearest(scores, sum(facts.sizes), getattr(method, "neighbours", 100))
                facts = replace(facts, directions=nearest[0])
            parts.append(jax.device_get(_edit(method, self._state, batch, facts, np.array([strength], np.float32))))
        return np.concatenate([part.vectors[0] for part in parts]), np.concatenate([part.flags[0] for part in parts])

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """Write the debiaser as a safetensors file, whole or not at all."""
        if self.record["method"].split(":")[0] not in registry.names():
            raise InputError(f"{type(self.method).__name__} could not be loaded again. Call wj.methods.register first.")
        refuse_existing([Path(path)], overwrite)
        arrays = {name: np.array(array, order="C") for name, array in self._arrays.items()}
        with atomic_write(Path(path)) as scratch:
            scratch.write_bytes(save(arrays, {"wring_jax": json.dumps(self.record)}))

    def __repr__(self) -> str:
        return f"Debiaser({_name(self.method)!r}, {list(self.record['concepts'])}, model={self.record['model']!r})"

    def _under(self, prefix: str) -> dict[str, np.ndarray]:
        return {name.removeprefix(prefix): array for name, array in self._arrays.items() if name.startswith(prefix)}

    @cached_property
    def _state(self) -> Any:
        return jax.device_put(self._under("state."))

    @cached_property
    def _evidence(self) -> Evidence:
        needs, record = self.method.edit_needs, self.record
        facts = Evidence(
            sizes=tuple(map(len, record["concepts"].values())),
            kept=tuple(map(len, record["kept"].values())),
            top_k=record["top_k"],
            key=jax.random.key(record["seed"] % 2**32),
            reference=Reference(**self._under("reference.")) if "reference" in needs else None,  # type: ignore[arg-type]
            gallery=Searched(**self._under("gallery.")) if "gallery" in needs else None,  # type: ignore[arg-type]
            **self._under("evidence."),
        )
        return jax.device_put(replace(facts, targeted=~np.isnan(facts.goal)))

    @cached_property
    def _side(self) -> evidence.ReferenceSide:
        rows, weights, members = (self._arrays[f"reference.{name}"] for name in Reference._fields)
        groups = [np.flatnonzero(column) for column in members.T]
        return evidence.ReferenceSide(Gallery(rows), groups, _for_every_device(weights))

    @cached_property
    def _stand_in(self) -> Store:
        """A gallery of the right width and model, against which queries are checked."""
        row = np.ones((1, self.record["dimensions"]), np.float32)
        return Store(
            np.array([""]),
            row,
            pd.DataFrame(),
            self.record["model"],
            self.record["revision"],
            name="the debiaser's gallery",
        )


def _name(method: Method) -> str:
    return registry.describe(method).replace(":mean", "")


def _for_every_device(weights: np.ndarray) -> np.ndarray:
    return np.repeat(weights.astype(np.uint8)[:, None], jax.local_device_count(), axis=1)


def fit(
    gallery: Any,
    *,
    debias: str,
    method: str | Method = "wring",
    labels: Any = None,
    directions: Directions = "mean",
    top_k: int | None = None,
    strength: float = 1.0,
    keep: str | Sequence[str] = (),
    target: Target = None,
    min_group: int | None = None,
    prompts: Any = None,
    seed: int = 0,
    model: str | Path | None = None,
    skip_corrupt: bool = False,
    progress: bool = False,
) -> Debiaser:
    """Fit a method on every labelled row of a gallery. The arguments are those of `run_audit`.

    Rows with no label still count as part of the gallery that `tuned` balances.

    >>> from wring_jax import load_demo
    >>> gallery, queries = load_demo()
    >>> fit(gallery, debias="colour", method="leace").apply(queries).shape == queries.embeddings.shape
    True
    """
    chosen = inputs.named_methods({"": method}, directions)[""]
    evidence.check_for_retrieval(chosen, registry.describe(chosen))
    if target and not chosen.aims_at_goal:
        raise InputError(f"{_name(chosen)} cannot aim at target shares. Use the method tuned, or give no target.")
    if len(names := listed(debias)) != 1:
        raise InputError(f"A debiaser is for one debiasing, and {len(names)} are named. Join concepts as gender+race.")
    strengths_of(strength)
    check_whole("seed", seed, 0)
    inputs.check_before_embedding(gallery, labels, [*names, *listed(keep)])
    store = as_gallery(gallery, labels, model=model, skip_corrupt=skip_corrupt, progress=progress)
    check_rows(store)
    brief = Labels(store, min_group, target).brief(
        names[0], listed(keep), inputs.text_embedder(store, model, progress), prompts
    )
    needs, kind = evidence.needs(chosen), evidence.directions_of(chosen)

    rows = inputs.open_gallery(store, share_memory(store.embeddings, None))
    labelled = np.any([concept.codes >= 0 for concept in (*brief.concepts, *brief.kept)], axis=0)
    side = evidence.ReferenceSide.of(rows, brief, _for_every_device(labelled))
    facts = evidence.common_evidence(brief, chosen, settle_top_k(top_k, len(store), store.name))
    facts = replace(facts, key=jax.random.key(seed % 2**32), means=side.means[0])
    if kind == "mean":
        facts = replace(facts, directions=facts.means[: sum(facts.sizes)])
    if "reference" in needs or kind == "nearest":
        facts = replace(facts, reference=Reference(*(part[0] for part in side.rows(slice(1)))))
    if "gallery" in needs:
        facts = replace(facts, gallery=Searched(rows.unit_rows(), np.ones(len(rows), np.float32)))  # type: ignore[arg-type]
    with single_threaded_lapack():
        state = jax.device_get(chosen.fit(facts) if chosen.fits_on_host else _fit(chosen, facts))
    if (problem := int(state.get("flags", 0)) & FATAL) or not all(np.isfinite(part).all() for part in state.values()):
        cause = explain(problem or Flag.NOT_FINITE)
        raise InputError(f"{store.name}: {registry.describe(chosen)} cannot be fitted: {cause}. Try another method.")

    kept: dict[str, Any] = {"state": state}
    kept["evidence"] = {name: getattr(facts, name) for name in ("means", "goal", "directions", "prompts")}
    if "reference" in chosen.edit_needs or kind == "nearest":
        kept["reference"] = facts.reference._asdict()
    if "gallery" in chosen.edit_needs:
        kept["gallery"] = facts.gallery._asdict()
    record = {
        "format": "debiaser",
        "version": FORMAT_VERSION,
        "written_by": __version__,
        "method": registry.describe(chosen, complete=True),
        "concepts": {concept.name: list(concept.groups) for concept in brief.concepts},
        "kept": {concept.name: list(concept.groups) for concept in brief.kept},
        "phrases": brief.phrases if evidence.reads_rewrites(chosen) else [],
        "top_k": facts.top_k,
        "strength": float(strength),
        "seed": int(seed),
        "dimensions": store.embeddings.shape[1],
        "model": store.model or (model and str(model)),
        "revision": store.revision,
    }
    arrays = {f"{part}.{name}": np.asarray(a) for part in kept for name, a in kept[part].items() if a is not None}
    return Debiaser(chosen, record, arrays)


def load_debiaser(path: str | Path) -> Debiaser:
    """Open the file that `wring fit` or `Debiaser.save` wrote."""
    if not Path(path).is_file():
        raise InputError(f"{path} cannot be read as a debiaser: it is not a file. Name a file from wring fit.")
    try:
        with safe_open(path, "np") as file:
            record = dict(json.loads((file.metadata() or {}).get("wring_jax", "{}")))
            check_version(path, "debiaser", record.get("version"), FORMAT_VERSION)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        return Debiaser(registry.get(record["method"]), record, arrays)
    except InputError:
        raise
    except (OSError, SafetensorError, ValueError, TypeError, KeyError) as error:
        raise InputError(f"{path} cannot be read as a debiaser ({error}). Name a file from wring fit.") from None
