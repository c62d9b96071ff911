"""What is to be debiased, in the user's words and then as groups, goals and text embeddings."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from wring_jax import limits
from wring_jax.data.concepts import MODEL_LABELLED, Concept, columns_of, concept_columns, read_concept
from wring_jax.data.names import column_key, some
from wring_jax.data.store import Store
from wring_jax.data.tabular.tables import column_named, find_column
from wring_jax.data.text.prompts import Prompts, describes, kind_of, prompts_for, rewrite
from wring_jax.errors import InputError, choices, hide_warnings, warn

Target = str | Sequence[str] | Mapping[str, str | Mapping[str, float]] | None
TextEmbedder = Callable[[list[str]], Float[np.ndarray, "texts dim"]]

# A group of this size is on a 20% reference side in 98% of replicates.
_RARE = 30
# A column may restate another but for a slip or two.
_AGREEING = 0.99


def unit_rows(rows: Float[np.ndarray, "*batch dim"]) -> Float[np.ndarray, "*batch dim"]:
    rows = np.asarray(rows, np.float64)
    return (rows / np.linalg.norm(rows, axis=-1, keepdims=True)).astype(np.float32)


def compact(concept: Concept) -> Int[np.ndarray, " rows"]:
    """The codes in the narrowest type, which is the quickest to gather."""
    return concept.codes.astype(np.min_scalar_type(-len(concept.groups)))


def embed_rewrites(
    embed: TextEmbedder, texts: Sequence[str] | None, phrases: Sequence[str]
) -> Float[np.ndarray, "queries groups dim"]:
    if texts is None:
        raise InputError("This method rewrites each query's text, and the queries are bare vectors. Give them as text.")
    rows = unit_rows(embed([rewrite(text, phrase) for text in texts for phrase in phrases]))
    return rows.reshape(len(texts), len(phrases), -1)


@dataclass(frozen=True)
class DebiasSpec:
    """One debiasing: its concepts, those to leave alone, and their embedded text."""

    concepts: tuple[Concept, ...]
    kept: tuple[Concept, ...]
    embed: TextEmbedder
    users_prompts: Any = None

    @property
    def name(self) -> str:
        return "+".join(concept.name for concept in self.concepts)

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(len(concept.groups) for concept in self.concepts)

    @cached_property
    def wording(self) -> list[Prompts]:
        return [prompts_for(concept.name, concept.groups, self.users_prompts) for concept in self.concepts]

    @property
    def phrases(self) -> list[str]:
        return [phrase for prompts in self.wording for phrase in prompts.phrases]

    @property
    def embedded_prompts(self) -> dict[str, dict[str, Any]]:
        """Each concept's prompts, for the record, if a method has had them embedded."""
        pairs = zip(self.concepts, self.wording, strict=True) if "_by_group" in vars(self) else ()
        return {
            concept.name: {
                "groups": dict(zip(concept.groups, map(list, prompts.by_group), strict=True)),
                "neutral": list(prompts.neutral),
            }
            for concept, prompts in pairs
        }

    @cached_property
    def _by_group(self) -> list[Float[np.ndarray, "prompts dim"]]:
        return [unit_rows(self.embed(list(texts))) for prompts in self.wording for texts in prompts.by_group]

    @cached_property
    def prompts(self) -> Float[np.ndarray, "prompts groups dim"]:
        return _paired(self._by_group)

    @cached_property
    def words(self) -> Float[np.ndarray, "words dim"]:
        """The user's prompts for the groups or, where there are none, the groups' bare names."""
        texts = [
            chain(*wording.by_group) if describes(self.users_prompts, concept.name, concept.groups) else wording.phrases
            for concept, wording in zip(self.concepts, self.wording, strict=True)
        ]
        return unit_rows(self.embed(list(dict.fromkeys(chain(*texts)))))

    def class_prompts(self, task: Concept) -> Float[np.ndarray, "prompts classes dim"] | None:
        if not describes(self.users_prompts, task.name, task.groups):
            return None
        by_class = prompts_for(task.name, task.groups, self.users_prompts).by_group
        return _paired([unit_rows(self.embed(list(texts))) for texts in by_class])

    @cached_property
    def text_directions(self) -> Float[np.ndarray, "groups dim"]:
        """Each group's mean prompt less the mean neutral prompt (the paper's B.3)."""
        neutral = [unit_rows(self.embed(list(prompts.neutral))).mean(axis=0) for prompts in self.wording]
        return np.stack([rows.mean(axis=0) for rows in self._by_group]) - np.repeat(neutral, self.sizes, axis=0)


def _paired(by_group: Sequence[Float[np.ndarray, "_ dim"]]) -> Float[np.ndarray, "prompts groups dim"]:
    """Prompts paired by position. A group with fewer than the others starts over."""
    most = max(map(len, by_group))
    return np.stack([rows[np.arange(most) % len(rows)] for rows in by_group], axis=1)


class ConceptReader:
    """A store's concepts, each read once, with rare groups pooled and target shares checked.

    `drawn` is the chance that a row is on a replicate's reference side. The `corrected` columns are guesses that
    labels correct, and no group of those is too rare to learn from.
    """

    def __init__(
        self,
        store: Store,
        min_group: int | None,
        target: Target = None,
        drawn: float = 1.0,
        corrected: Set[str] = frozenset(),
    ) -> None:
        if min_group is not None and min_group < 0:
            raise InputError(f"`min_group` is {min_group}. Give a number of rows, or 0 to pool nothing.")
        self._store, self._min_group, self._drawn, self._target = store, min_group, drawn, target
        self._corrected = corrected
        self._read: dict[str, Concept] = {}
        self._unpooled: list[tuple[Concept, Concept]] = []

    def concept(self, name: str, debiased: bool = False) -> Concept:
        if name not in self._read:
            concept = read_concept(self._store, name)
            # Two spellings of one column must give one concept.
            same = [known for known, raw in self._unpooled if _alike(raw, concept)]
            self._read[name] = same[0] if same else self._pooled(concept, debiased)
            self._unpooled.append((self._read[name], concept))
        return self._read[name]

    def _pooled(self, concept: Concept, debiased: bool) -> Concept:
        if self._min_group is not None:
            return concept.merge_rare(self._min_group)
        sizes = concept.sizes
        complete = np.prod(1 - (1 - self._drawn) ** sizes)
        if (
            debiased
            and not columns_of(concept.name) <= self._corrected
            and complete < 0.25
            and np.sum(sizes >= _RARE) >= 2
        ):
            warn(f"Some groups of {concept.name} are too rare to learn from, so those are pooled. See `min_group`.")
            return concept.merge_rare(_RARE)
        return concept

    def _distinct(self, names: Sequence[str]) -> tuple[Concept, ...]:
        concepts = [self.concept(name, debiased=True) for name in names]
        return tuple({concept.name: concept for concept in concepts}.values())

    def parts(self, debias: str) -> tuple[Concept, ...]:
        """The concepts in `gender+race`."""
        names = [debias] if debias in self._store.labels.columns else [part.strip() for part in debias.split("+")]
        concepts = self._distinct(names)
        count = sum(len(concept.groups) for concept in concepts)
        limits.check(count, limits.GROUPS, f"groups in {debias}", "Debias fewer concepts at once.")
        return concepts

    def if_concept(self, name: str) -> Concept | None:
        """The concept of that name, or None for a column that cannot be one, such as file names."""
        with hide_warnings():
            try:
                read_concept(self._store, name)
            except InputError:
                return None
        return self.concept(name)

    def watchable(self, cluster: str | None = None) -> list[Concept]:
        """Every column with a few distinct values, but for the clusters', which may name people."""
        private = cluster and find_column(self._store.labels, cluster, self._store.labels_where)
        names = (name for name in concept_columns(self._store) if name != private)
        return [concept for name in names if (concept := self.if_concept(name))]

    @cached_property
    def goals(self) -> dict[str, Float[np.ndarray, " groups"]]:
        target = self._target or {}
        if not isinstance(target, Mapping):
            texts = [target] if isinstance(target, str) else target
            target = {text.partition("=")[0]: text.partition("=")[2] for text in texts}
        # The guesses of a concept have its target too.
        guessed = {column_named(self._store.labels, name.strip() + MODEL_LABELLED): target[name] for name in target}
        target = {name: shares for name, shares in guessed.items() if name} | dict(target)
        concepts = {name: self.concept(name.strip()) for name in target}
        return {concept.name: target_shares(concept, target[name]) for name, concept in concepts.items()}

    def with_goal(self, concept: Concept) -> Concept:
        return replace(concept, goal=self.goals.get(concept.name))

    def spec(self, debias: str, keep: Sequence[str], embed: TextEmbedder, prompts: Any) -> DebiasSpec:
        concepts, kept = self.parts(debias), self._distinct(keep)
        if both := [concept.name for concept in concepts if concept.name in [each.name for each in kept]]:
            raise InputError(f"{both[0]} is both debiased and kept. Name it in only one of `debias` and `keep`.")
        return DebiasSpec(tuple(map(self.with_goal, concepts)), kept, embed, prompts)


def _alike(first: Concept, second: Concept) -> bool:
    names = [kind_of(concept.name) or column_key(concept.name) for concept in (first, second)]
    same = names[0] == names[1] and first.model_labelled == second.model_labelled
    return same and first.groups == second.groups and np.array_equal(first.codes, second.codes)


def restates(watched: Concept, debiased: Concept) -> bool:
    """Whether `watched` has the groups of `debiased` under other names, or says which rows are in one of them."""
    is_known, groups = (watched.codes >= 0) & (debiased.codes >= 0), len(watched.groups)
    cells = debiased.codes[is_known].astype(int) * groups + watched.codes[is_known]
    table = np.bincount(cells, minlength=len(debiased.groups) * groups).reshape(-1, groups)
    table = table[table.any(axis=1)]
    merged = np.bincount(table.argmax(axis=1), minlength=groups)
    if merged.min() == 0 or np.any(table.max(axis=1) < _AGREEING * table.sum(axis=1)):
        return False
    return bool(merged.max() == 1 or (groups == 2 and merged.min() == 1))


def target_shares(concept: Concept, wanted: str | Mapping[str, float]) -> Float[np.ndarray, " groups"]:
    if concept.absent:
        raise InputError(
            f"No row of {concept.name} is {some(list(concept.absent))}, so no target can be met. Add rows, or call "
            "remove_unused_categories()."
        )
    example = f"Write {concept.name}=uniform, or {concept.name}={','.join(f'{g}:SHARE' for g in concept.groups[:3])}"
    if isinstance(wanted, str) and wanted.strip().lower() == "uniform":
        return np.full(len(concept.groups), 1 / len(concept.groups))
    pairs = [part.rpartition(":")[::2] for part in wanted.split(",")] if isinstance(wanted, str) else wanted.items()
    positions = {group.casefold(): position for position, group in enumerate(concept.groups)}
    shares = np.zeros(len(concept.groups))
    for group, share in pairs:
        try:
            shares[positions[str(group).strip().casefold()]] = float(share)
        except KeyError:
            remedy = choices(str(group), concept.groups)
            raise InputError(f"The target names {group!r}, no group of {concept.name}. {remedy} {example}.") from None
        except ValueError:
            raise InputError(f"The target share of {group} is {share!r}, not a number. {example}.") from None
    if not (np.all(shares > 0) and abs(shares.sum() - 1) < 0.011):
        raise InputError(
            f"The target must give every group of {concept.name} a share above 0, summing to 1. {example}."
        )
    return shares / shares.sum()
