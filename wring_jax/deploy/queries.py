"""A user's queries through a debiaser: what each is debiased for and why, and their edit in batches."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from wring_jax import limits
from wring_jax.audit.inputs.concepts import embed_rewrites
from wring_jax.audit.inputs.labelled import text_embedder, texts_of
from wring_jax.audit.inputs.settings import check_strength
from wring_jax.data.embedded import is_embedded
from wring_jax.data.names import some
from wring_jax.data.text.queries import one_or_many
from wring_jax.data.vectors import refuse_codes
from wring_jax.deploy import named_groups, serving
from wring_jax.deploy.contents import Contents
from wring_jax.embedding.inputs import as_queries
from wring_jax.errors import InputError, warn
from wring_jax.kernels.flags import FATAL, Flag, explain
from wring_jax.methods.custom import is_custom
from wring_jax.programs import run_from_host


class Options(NamedTuple):
    """Those of `Debiaser.apply`."""

    texts: named_groups.Texts = None
    words: named_groups.ExtraWords = None
    skip: str | Sequence[str] = ()
    strength: float | None = None
    edit_named: bool = False
    model: str | Path | None = None


class Opened(NamedTuple):
    """Queries that have passed every check, their texts if they have any, and what messages call them."""

    rows: Float[np.ndarray, "queries dim"]
    lengths: Float[np.ndarray, " queries"]
    texts: Sequence[str] | None = None
    name: str = "the queries"


class Explained(NamedTuple):
    """For each query: its vector, its text, the concepts that it was debiased for, its flags and a note."""

    vectors: Float[np.ndarray, "queries dim"]
    texts: Sequence[str] | None
    debiased: np.ndarray
    flags: Int[np.ndarray, " queries"]
    notes: list[str]

    def name(self, row: int) -> str:
        return f"query {row + 1}" if self.texts is None else self.texts[row]

    def warn(self) -> None:
        noted: dict[str, list[str]] = {}
        for row, note in enumerate(self.notes):
            if note:
                noted.setdefault(note, []).append(repr(self.name(row)))
        for note, names in noted.items():
            warn(f"{some(names)}: {note}.")

    def table(self) -> pd.DataFrame:
        columns = {
            "query": list(map(self.name, range(len(self.vectors)))),
            "edited": self.debiased != "",
            "stopped_short": self.flags == Flag.STOPPED_SHORT,
            "note": self.notes,
            "debiased": self.debiased,
        }
        return pd.DataFrame(columns)


def _with_lengths(rows: Float[np.ndarray, "queries dim"], *rest: Any) -> Opened:
    with np.errstate(over="ignore"):
        rows = np.asarray(rows, np.float32)
    return Opened(rows, np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64)), *rest)


def opened(record: dict[str, Any], queries: Any, model: Any = None) -> Opened:
    # A store takes longer to make than a query to edit, and has nothing to add to a sound array.
    is_array = isinstance(queries, np.ndarray) and queries.dtype in (np.float32, np.float64) and not model
    if is_array and queries.shape[1:] == (record["dimensions"],) and 0 < len(queries) <= limits.QUERIES:
        refuse_codes(queries, "the embeddings")
        found = _with_lengths(queries)
        if found.lengths.all() and np.isfinite(found.lengths).all():
            return found
    store = as_queries(queries, serving.placeholder_gallery(record), model=model)
    return _with_lengths(store.embeddings, texts_of(store), store.name)


def explained(debiaser: Contents, source: Any, options: Options) -> Explained:
    record, model = debiaser.record, options.model
    concepts, pooled = record["concepts"], record.get("pooled", {})
    words = named_groups.checked_words(named_groups.with_pooled(concepts, pooled), record.get("words"), options.words)
    skipped = named_groups.checked_skip(concepts, options.skip)
    source = one_or_many(source)
    if record["phrases"] or not is_embedded(source):
        serving.require_model(record, model)
    queries = opened(record, source, model)
    count, strength = len(queries.rows), record["strength"] if options.strength is None else options.strength
    strength = check_strength(strength)
    if options.texts is not None:
        queries = queries._replace(texts=named_groups.checked_texts(options.texts, count))

    # Many queries make few different requests, so each of those is settled once.
    requests, made = named_groups.asked_groups(queries.texts or [""] * count, concepts, pooled, words)
    left_out = ([*skipped, *(() if options.edit_named else asked)] for asked in requests)
    remainders = [named_groups.without(concepts, names) for names in left_out]
    debiasers = {debias: debiaser.only_for(debias) for debias in remainders}
    debiased = np.array([debias if debiasers[debias] else "" for debias in remainders])[made]

    vectors, flags = np.empty_like(queries.rows, order="C"), np.zeros(count, np.int32)
    vectors[debiased == ""] = queries.rows[debiased == ""]
    for debias, part in debiasers.items():
        if part:
            for rows, edited in _batches(part, queries, np.flatnonzero(debiased == debias), strength, model):
                vectors[rows], flags[rows] = edited

    def note(request: int, flag: int) -> str:
        debias = remainders[request]
        reason = named_groups.note(requests[request], skipped, options.edit_named, debias, bool(debiasers[debias]))
        return "; ".join(filter(None, (reason, explain(flag))))

    cases = list(zip(made.tolist(), flags.tolist(), strict=True))
    notes = {case: note(*case) for case in set(cases)}
    result = Explained(vectors, queries.texts, debiased, flags, [notes[case] for case in cases])
    if (failed := np.flatnonzero(flags & FATAL)).size:
        name, cause = str(result.name(failed[0])), explain(int(flags[failed[0]]) & FATAL)
        raise InputError(f"{queries.name}: {name!r} cannot be debiased: {cause}. Leave it out.")
    return result


def _batches(
    debiaser: Contents, queries: Opened, chosen: Int[np.ndarray, " chosen"], strength: float, model: Any
) -> Iterator[tuple[Int[np.ndarray, " batch"], tuple[Float[np.ndarray, "batch dim"], Int[np.ndarray, " batch"]]]]:
    """Each batch of the chosen rows, with its edited queries at their own lengths, and their flags."""
    record, evidence = debiaser.record, debiaser.evidence
    # Batches are padded to one of a few sizes, since each size is compiled.
    size = 1 if len(chosen) == 1 else 16 if len(chosen) <= 64 else 128
    searches = evidence.gallery is not None or evidence.reference is not None
    if len(chosen) > 4096 and not (searches or is_custom(debiaser.method)):  # those may need much memory for each query
        size = 512
    seeded, level = debiaser.seeded(size), debiaser.partial_strength(strength, np.float32)
    for start in range(0, len(chosen), size):
        rows = chosen[start : start + size]
        padded = np.minimum(np.arange(size), len(rows) - 1)
        if record["phrases"]:
            embed = text_embedder(serving.placeholder_gallery(record), model, False)
            rewrites = embed_rewrites(embed, queries.texts and [queries.texts[row] for row in rows], record["phrases"])
            seeded = seeded._replace(evidence=replace(evidence, rewrites=rewrites[padded]))
        units, lengths = queries.rows[rows[padded]], queries.lengths[rows[padded], None]
        units /= lengths
        vectors, flags = map(np.asarray, run_from_host(serving.edit_unit_queries, seeded, units, level))
        yield rows, ((vectors * lengths)[: len(rows)], flags[: len(rows)])
