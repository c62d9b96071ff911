"""Concepts that the model labels. Methods learn from its guesses, and any true labels only measure."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from wring_jax.audit.inputs.classes import checked_groups, class_vectors
from wring_jax.audit.inputs.concepts import DebiasSpec, unit_rows
from wring_jax.audit.inputs.rows import strips
from wring_jax.data.concepts import MODEL_LABELLED, read_concept
from wring_jax.data.names import column_key, label_key, some
from wring_jax.data.store import Store, check_rows
from wring_jax.data.tabular.tables import column_named, find_column
from wring_jax.data.text.prompts import described_concepts, described_groups, describes
from wring_jax.encoders import Model
from wring_jax.errors import InputError, file_name, warn
from wring_jax.kernels.memberships import is_scarce, membership_rule, nearest_shares
from wring_jax.kernels.probe import Probe

PseudoLabel = str | Sequence[str] | Mapping[str, Any] | None


@dataclass(frozen=True, eq=False)
class Guess:
    """One concept's guessed groups, and the probe that gives each row's memberships. No group is empty."""

    name: str
    groups: tuple[str, ...]
    codes: Int[np.ndarray, " rows"]
    probe: Probe
    prompts: dict[str, list[str]] | None
    centring: str


@dataclass(frozen=True)
class PseudoLabels:
    each: tuple[Guess, ...] = ()

    def beside_labels(self, store: Store) -> Store:
        """The store with a column "CONCEPT (model-labelled)" for each guess."""
        return self._added(store, [name for name in self._true_columns(store) if store.labels[name].isna().all()])

    def in_place_of_labels(self, store: Store) -> Store:
        """As `beside_labels`, without the true labels of those concepts: what methods may learn from."""
        return self._added(store, self._true_columns(store))

    def _true_columns(self, store: Store) -> list[str]:
        return [column for guess in self.each if (column := _column(store, guess.name)) is not None]

    def _added(self, store: Store, dropped: list[str]) -> Store:
        columns = {guess.name + MODEL_LABELLED: np.array(guess.groups, object)[guess.codes] for guess in self.each}
        stale = [name for name in store.labels if column_named(columns, name)]
        return replace(store, labels=store.labels.drop(columns=dropped + stale).assign(**columns)) if columns else store

    def checked_columns(self, store: Store) -> list[str]:
        """The guessed columns that have true labels beside them."""
        return [guess.name + MODEL_LABELLED for guess in self.each if _has_labels(store, guess.name)]

    def probe(self, spec: DebiasSpec) -> Probe | None:
        """The guesses' own probe for the debiased and kept groups, NaN where those were given, pooled or crossed."""
        parts: list[list[Any]] = []
        by_name = {column_key(guess.name): guess for guess in self.each}
        for concept in (*spec.concepts, *spec.kept) if self.each else ():
            guess, count = by_name.get(column_key(concept.name)), len(concept.groups)
            if guess and sorted(map(label_key, guess.groups)) == sorted(map(label_key, concept.groups)):
                order = [list(map(label_key, guess.groups)).index(label_key(group)) for group in concept.groups]
                parts.append([array[order] for array in guess.probe])
            else:
                parts.append([np.full((count, *array.shape[1:]), np.nan) for array in self.each[0].probe])
        return Probe(*(np.concatenate(part, dtype=np.float32) for part in zip(*parts, strict=True))) if parts else None  # type: ignore[arg-type]

    def record(self, store: Store) -> dict[str, Any]:
        return {
            guess.name: {
                "groups": dict(zip(guess.groups, np.bincount(guess.codes).tolist(), strict=True)),
                "prompts": guess.prompts,
                "centring": guess.centring,
                "agreement": _agreement(guess, store) if _has_labels(store, guess.name) else None,
            }
            for guess in self.each
        }


@dataclass(frozen=True)
class PseudoLabeller:
    """What the user asked to have guessed. A concept's groups are None where the prompts or labels are to name them."""

    asked: dict[str, Any]
    prompts: Any
    debiased: list[str]

    @classmethod
    def of(cls, pseudo_label: PseudoLabel, prompts: Any = None, debias: Sequence[str] = ()) -> "PseudoLabeller":
        if isinstance(pseudo_label, Mapping):
            pairs = list(pseudo_label.items())
        else:
            texts = [pseudo_label] if isinstance(pseudo_label, str) else pseudo_label or ()
            pairs = [(name, groups if equals else None) for name, equals, groups in (t.partition("=") for t in texts)]
        asked = {name.strip().removesuffix(MODEL_LABELLED): groups for name, groups in pairs}
        if len(set(map(column_key, asked))) < len(pairs):
            raise InputError("`pseudo_label` names a concept twice. Give all of its groups at once: age=young,old.")
        for name, groups in asked.items():
            if groups is not None or not name or "," in name:
                checked_groups(name, groups)
        return cls(asked, prompts, list(debias))

    def _wanted(self, store: Store) -> Iterator[tuple[str, list[str], Any]]:
        """Each concept's name, its groups, and their prompts or embeddings if the user gave any."""
        unlabelled = [] if self.prompts is None else self._unlabelled(store)
        for name in unlabelled:
            warn(f"{file_name(store.labels_where)} has no column {name!r}, so the model labels it from the prompts.")
        from_prompts = set()
        for name, groups in (self.asked | dict.fromkeys(unlabelled)).items():
            if groups is None and self.prompts is not None:
                groups = [group for group in described_groups(self.prompts, name) if label_key(group) != "neutral"]
                if groups and tuple(groups) in from_prompts and not described_concepts(self.prompts):
                    raise InputError(f"The prompts do not say which are for {name!r}. Add a column 'concept'.")
                from_prompts.add(tuple(groups))
            if not groups and _has_labels(store, name):
                groups = read_concept(store, name).groups
            names = checked_groups(name, groups)
            prompts = self.prompts if describes(self.prompts, name, names) else None
            yield name, names, groups if isinstance(groups, Mapping) else prompts

    def _unlabelled(self, store: Store) -> list[str]:
        """The debiased concepts that only the prompts describe. A near miss of a column is more likely a slip."""
        columns = [column_key(str(name).removesuffix(MODEL_LABELLED)) for name in (*store.labels, *self.asked)]
        wholes = [name for name in self.debiased if _column(store, name) is None]
        parts = dict.fromkeys(part.strip() for name in wholes for part in name.replace(":", "+").split("+"))
        return [
            name
            for name in parts
            if _column(store, name) is None
            and not difflib.get_close_matches(column_key(name.removesuffix(MODEL_LABELLED)), columns, cutoff=0.85)
            and described_groups(self.prompts, name)
        ]

    def with_made_up_labels(self, store: Store) -> Store:
        """The store with made-up guesses, against which names can be checked before anything is embedded."""
        columns = {
            name + MODEL_LABELLED: np.resize(np.array(groups, object), len(store))
            for name, groups, _ in self._wanted(store)
        }
        return replace(store, labels=store.labels.assign(**columns))

    def label(self, store: Store, model: Model | None, progress: bool = False) -> PseudoLabels:
        if wanted := list(self._wanted(store)):
            check_rows(store)
        return PseudoLabels(tuple(_guess(store, *each, model, progress) for each in wanted))


def _column(store: Store, name: str) -> str | None:
    try:
        return find_column(store.labels, name, store.labels_where)
    except InputError:
        return None


def _has_labels(store: Store, name: str) -> bool:
    return (column := _column(store, name)) is not None and bool(store.labels[column].notna().any())


def cosines(store: Store, vectors: Float[np.ndarray, "groups dim"]) -> Float[np.ndarray, "rows groups"]:
    """Each row's cosine with each unit vector."""
    return np.concatenate([unit_rows(rows) @ vectors.T for rows in strips(store.embeddings)], dtype=np.float64)


def _guess(store: Store, name: str, groups: list[str], prompts: Any, model: Model | None, progress: bool) -> Guess:
    vectors, texts = class_vectors(store, name, groups, prompts, model, progress)
    scores = cosines(store, vectors)
    rule, names, where = membership_rule(scores), np.array(groups, object), file_name(store.name)
    logits = rule.scale * scores + rule.intercepts
    shares, plain = nearest_shares(logits), nearest_shares(scores)
    is_used = shares > 0
    if is_used.sum() < 2:
        raise InputError(
            f"To the model, the {name} of every row of {store.name} is {names[is_used][0]}, so there is nothing to "
            "balance. If the gallery has other groups, describe them better with `prompts`."
        )
    if not is_used.all():
        warn(f"The model gave no row of {where} the {name} {some(list(names[~is_used]))}, so that is left out.")
    doubtful = is_scarce(shares) | (is_scarce(plain) & (rule.centring == "means"))
    if rule.centring == "none":
        doubtful = shares < shares.max()
    if (doubtful := doubtful & is_used).any():
        warn(
            f"{where} may have few or no rows whose {name} is {some(list(names[doubtful]))}: many of the "
            f"{shares[doubtful].sum():.0%} guessed so may be mistakes. Label a sample to check."
        )
    probe: Any = rule.scale * (vectors - vectors.mean(axis=0))[is_used], rule.intercepts[is_used]
    sentences = None if texts is None else dict(zip(groups, texts, strict=True))
    return Guess(
        name, tuple(names[is_used]), logits[:, is_used].argmax(axis=1), Probe(*probe), sentences, rule.centring
    )


def _agreement(guess: Guess, store: Store) -> dict[str, Any]:
    """For each true group: its labelled rows, how they were guessed, and the share that was guessed rightly."""
    truth, keys = read_concept(store, guess.name), list(map(label_key, guess.groups))
    counts, groups = pd.crosstab(truth.codes, guess.codes), {}
    for code, group in enumerate(truth.groups):
        row = counts.loc[code].to_numpy()
        share = float(row[keys.index(label_key(group))] / row.sum()) if label_key(group) in keys else None
        guessed = dict(zip(guess.groups, row.tolist(), strict=True))
        groups[group] = {"rows": int(row.sum()), "agreed": share, "guessed": guessed}
    if others := [group for group, record in groups.items() if record["agreed"] is None]:
        warn(f"The labels of {guess.name} have {some(others)}, which the model's guesses never name.")
    return groups
