"""Concepts that the model labels. Methods learn from its guesses, which any true labels correct."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from wring_jax.audit.correcting import Truth
from wring_jax.audit.inputs.classes import checked_groups, class_vectors
from wring_jax.audit.inputs.concepts import DebiasSpec, compact, unit_rows
from wring_jax.audit.inputs.rows import strips
from wring_jax.data.concepts import MODEL_LABELLED, columns_of, read_concept, read_groups
from wring_jax.data.embedded import check_rows
from wring_jax.data.names import column_key, label_key, some
from wring_jax.data.store import Store
from wring_jax.data.tabular.tables import column_named, find_column
from wring_jax.data.text.prompts import described_concepts, described_groups, describes
from wring_jax.encoders import Model
from wring_jax.errors import InputError, file_name, warn
from wring_jax.kernels.correction import discriminants
from wring_jax.kernels.memberships import Rule, is_scarce, membership_rule, nearest_shares
from wring_jax.kernels.probe import Probe
from wring_jax.programs import run_from_host
from wring_jax.ranking.order import scramble

PseudoLabel = str | Sequence[str] | Mapping[str, Any] | None

_SAMPLE = 20_000


@dataclass(frozen=True, eq=False)
class Guess:
    """One concept's guessed groups, and the probe that gives each row's memberships. No group is empty.

    If true labels are to correct it, they do so from `start`.
    """

    name: str
    groups: tuple[str, ...]
    codes: Int[np.ndarray, " rows"]
    probe: Probe
    prompts: dict[str, list[str]] | None
    centring: str
    start: Probe | None


@dataclass(frozen=True)
class PseudoLabels:
    each: tuple[Guess, ...] = ()

    @property
    def corrected(self) -> set[str]:
        """The columns whose guesses true labels correct."""
        return columns_of(*(guess.name for guess in self.each if guess.start))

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

    def probe(self, spec: DebiasSpec, to_correct: bool = False) -> Probe | None:
        """The guesses' own probe for the debiased and kept groups, NaN where those were given, pooled or crossed."""
        parts: list[list[Any]] = []
        by_name = {column_key(guess.name): guess for guess in self.each}
        for concept in (*spec.concepts, *spec.kept) if self.each else ():
            guess, count = by_name.get(column_key(concept.name)), len(concept.groups)
            if guess and sorted(map(label_key, guess.groups)) == sorted(map(label_key, concept.groups)):
                order = _places(concept.groups, guess.groups)
                parts.append([array[order] for array in (to_correct and guess.start) or guess.probe])
            else:
                parts.append([np.full((count, *array.shape[1:]), np.nan) for array in self.each[0].probe])
        return Probe(*(np.concatenate(part, dtype=np.float32) for part in zip(*parts, strict=True))) if parts else None  # type: ignore[arg-type]

    def truth(self, spec: DebiasSpec, store: Store) -> Truth | None:
        """The true labels of the guessed concepts that are debiased or kept, if there are any."""
        concepts, guessed = (*spec.concepts, *spec.kept), columns_of(*(guess.name for guess in self.each))
        codes: Any = tuple(
            _true_codes(store, c.name, c.groups).astype(compact(c).dtype)
            if columns_of(c.name) & self.corrected
            else None
            for c in concepts
        )
        if not (labelled := max((int(np.sum(each >= 0)) for each in codes if each is not None), default=0)):
            return None
        return Truth(codes, self.probe(spec, True), labelled, columns_of(*(c.name for c in concepts)) <= guessed)  # type: ignore[arg-type]

    def record(self, store: Store) -> dict[str, Any]:
        return {
            guess.name: {
                "groups": dict(zip(guess.groups, np.bincount(guess.codes).tolist(), strict=True)),
                "prompts": guess.prompts,
                "centring": guess.centring,
                "corrected": guess.start is not None,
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

    def label(
        self, store: Store, model: Model | None, progress: bool = False, to_correct: bool = False
    ) -> PseudoLabels:
        if wanted := list(self._wanted(store)):
            check_rows(store)
        return PseudoLabels(tuple(guess_groups(store, *each, model, progress, to_correct) for each in wanted))


def _column(store: Store, name: str) -> str | None:
    try:
        return find_column(store.labels, name, store.labels_where)
    except InputError:
        return None


def _has_labels(store: Store, name: str) -> bool:
    return (column := _column(store, name)) is not None and bool(store.labels[column].notna().any())


def _places(names: Sequence[str], among: Sequence[str]) -> Int[np.ndarray, " names"]:
    """Each group's place among others, however it is spelt; or -1."""
    places = {label_key(group): place for place, group in enumerate(among)}
    return np.array([places.get(label_key(name), -1) for name in names], int)


def _true_codes(store: Store, name: str, groups: Sequence[str]) -> Int[np.ndarray, " rows"]:
    """Each row's true label, as a place among these groups."""
    truth = read_groups(store, name)
    return np.append(_places(truth.groups, groups), -1)[truth.codes]


def _cosines(store: Store, vectors: Float[np.ndarray, "groups dim"]) -> Float[np.ndarray, "rows groups"]:
    """Each row's cosine with each unit vector."""
    return np.concatenate([unit_rows(rows) @ vectors.T for rows in strips(store.embeddings)], dtype=np.float64)


def guess_groups(
    store: Store,
    name: str,
    groups: list[str],
    prompts: Any,
    model: Model | None,
    progress: bool,
    to_correct: bool = False,
    plain: bool = False,
) -> Guess:
    """`to_correct` prepares it for true labels. With `plain`, each row takes its nearest prompts, as in the paper."""
    vectors, texts = class_vectors(store, name, groups, prompts, model, progress)
    scores, labelled = _cosines(store, vectors), np.zeros(len(groups), int)
    if to_correct and _has_labels(store, name):
        labelled = np.bincount(_true_codes(store, name, groups) + 1, minlength=len(groups) + 1)[1:]
    rule = Rule(1.0, np.zeros(len(groups)), "none") if plain else membership_rule(scores, labelled)
    names, where = np.array(groups, object), file_name(store.name)
    logits = rule.scale * scores + rule.intercepts
    shares, uncentred = nearest_shares(logits), nearest_shares(scores)
    is_used = shares > 0
    if is_used.sum() < 2:
        raise InputError(
            f"To the model, the {name} of every row of {store.name} is {names[is_used][0]}, so there is nothing to "
            "balance. If the gallery has other groups, describe them better with `prompts`."
        )
    if not is_used.all():
        warn(f"The model gave no row of {where} the {name} {some(list(names[~is_used]))}, so that is left out.")
    doubtful = is_scarce(shares) | (is_scarce(uncentred) & (rule.centring == "means"))
    if rule.centring == "none" and not plain:
        doubtful = shares < shares.max()
    if (doubtful := doubtful & is_used & (labelled == 0)).any():
        warn(
            f"{where} may have few or no rows whose {name} is {some(list(names[doubtful]))}: many of the "
            f"{shares[doubtful].sum():.0%} guessed so may be mistakes. Label a sample to check."
        )
    parts: Any = rule.scale * (vectors - vectors.mean(axis=0))[is_used], rule.intercepts[is_used]
    probe, start = Probe(*map(np.float32, parts)), None  # type: ignore[arg-type]
    if labelled.any():
        sample = unit_rows(store.embeddings[np.sort(scramble(len(store))[:_SAMPLE])])
        start = jax.device_get(run_from_host(discriminants, probe, sample))
    sentences = None if texts is None else dict(zip(groups, texts, strict=True))
    return Guess(name, tuple(names[is_used]), logits[:, is_used].argmax(axis=1), probe, sentences, rule.centring, start)


def _agreement(guess: Guess, store: Store) -> dict[str, Any]:
    """For each true group: its labelled rows, how they were guessed, and the share that was guessed rightly."""
    truth, keys = read_groups(store, guess.name), list(map(label_key, guess.groups))
    counts, groups = pd.crosstab(truth.codes, guess.codes), {}
    for code, group in enumerate(truth.groups):
        row = counts.loc[code].to_numpy()
        share = float(row[keys.index(label_key(group))] / row.sum()) if label_key(group) in keys else None
        guessed = dict(zip(guess.groups, row.tolist(), strict=True))
        groups[group] = {"rows": int(row.sum()), "agreed": share, "guessed": guessed}
    if others := [group for group, record in groups.items() if record["agreed"] is None]:
        warn(f"The labels of {guess.name} have {some(others)}, which the guesses never name and no method learns.")
    return groups
