"""A concept: a column of labels, read as groups."""

import re
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from wring_jax import limits
from wring_jax.data.names import column_key, label_key, some, tidy
from wring_jax.data.store import Store
from wring_jax.data.tabular.tables import column_named, find_column
from wring_jax.errors import InputError, file_name, warn

MODEL_LABELLED = " (model-labelled)"
RARE = "other (rare)"
SMALL_GROUP = 20  # below this, over 1% of 20% reference samples miss the group

_NO_LABEL = {"", "na", "n/a", "n.a", "#n/a", "<na>", "nan", "nat", "null", "\\n", "?"}
_NO_LABEL |= {"#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"}  # a spreadsheet's failed formulas
# EU, APAC or us. R writes NA beside the words that are left out here, and means no label.
_CODE = re.compile(r"(?!(?i:true|false|yes|no|male|man|men|wom[ae]n)$)([A-Z]{2,5}|[a-z]{2})")
_NUMBER = re.compile(r"[+-]?[\d.,]*\d(e[+-]?\d+)?")
_DRESSED_NUMBER = re.compile(r"[('$€£+]*(-?\d+(\.\d+)?)[)%-]?")


@dataclass(frozen=True, eq=False)
class Concept:
    """`codes` holds each row's position in `groups`, or -1 for a row with no label.

    `goal` has the shares that the user wants, if they are not the gallery's own. `pooled` names the groups that were
    too rare to keep, and `absent` the categories of a pandas Categorical that no row has.
    """

    name: str = field(metadata={"static": True})
    groups: tuple[str, ...] = field(metadata={"static": True})
    codes: Any  # (rows,), in NumPy or, in compiled code, JAX
    model_labelled: bool = field(default=False, metadata={"static": True})
    goal: Float[np.ndarray, " groups"] | None = None
    pooled: tuple[str, ...] = field(default=(), metadata={"static": True})
    absent: tuple[str, ...] = field(default=(), metadata={"static": True})

    @classmethod
    def unnamed(cls, codes: Any, groups: int, goal: Any = None) -> "Concept":
        """A concept for compiled code, which other names would only make compile again."""
        return cls("", ("",) * groups, codes, goal=goal)

    @property
    def sizes(self) -> np.ndarray:
        """The number of rows in each group."""
        return np.bincount(self.codes + 1, minlength=len(self.groups) + 1)[1:]

    def merge_rare(self, min_size: int) -> "Concept":
        """Pool the groups of fewer than `min_size` rows into a last group, "other (rare)".

        If the pool too is smaller than that, its rows count as unlabelled.
        """
        rare = self.sizes < min_size
        if not rare.any():
            return self
        pooled = int(self.sizes[rare].sum())
        groups = [group for group, is_rare in zip(self.groups, rare, strict=True) if not is_rare]
        if pooled >= min_size and RARE not in groups:
            groups.append(RARE)
        if len(groups) < 2:
            raise InputError(
                f"{self.name!r} is left with fewer than two groups of {min_size:,} rows or more: it has "
                f"{_with_sizes(self, np.ones_like(rare))}. Lower the least group size, or label more rows."
            )
        fate = f"are pooled as {RARE!r}" if RARE in groups else "are too few to pool, and count as unlabelled"
        warn(f"{self.name!r}: {pooled:,} rows in groups of fewer than {min_size:,} {fate}: {_with_sizes(self, rare)}.")
        pool = groups.index(RARE) if RARE in groups else -1
        recode = np.append(np.where(rare, pool, np.cumsum(~rare) - 1), -1).astype(np.int32)
        merged = tuple(group for group in self.groups if group not in groups)
        return replace(self, groups=tuple(groups), codes=recode[self.codes], pooled=merged)


def _with_sizes(concept: Concept, chosen: np.ndarray) -> str:
    sizes = concept.sizes
    return some([f"{concept.groups[code]} ({sizes[code]:,})" for code in np.flatnonzero(chosen)], 40)


def concept_columns(store: Store) -> list[str]:
    """The columns with a few distinct values, which are measured unless the user names others.

    FairFace's `service_test` only marks a balanced subset of its images.
    """
    table, most = store.labels, min(limits.NUMERIC_GROUPS, len(store) / 5)
    names = [name for name in table if column_key(name) != "servicetest"]
    return [str(name) for name in names if table[name].astype(str).nunique() <= most]


def columns_of(*concepts: str) -> set[str]:
    """The columns that concepts, intersections or the model's guesses of either are made from."""
    return {column_key(part.removesuffix(MODEL_LABELLED)) for concept in concepts for part in concept.split(":")}


def read_concept(store: Store, name: str, is_task: bool = False) -> Concept:
    """The groups of the column `name`, or of the intersection `a:b`: sorted, or in an ordered Categorical's order.

    Labels that differ only in case or spacing are one group, under their commonest spelling. Many different numbers
    are refused as measurements, unless they are whole and the classes of a task.

    >>> from wring_jax.data.store import load_store
    >>> store = load_store(np.ones((40, 2)), labels={"Gender": ["Male", "Female", " male ", "Female"] * 10})
    >>> read_concept(store, "gender").codes[:4]
    array([1, 0, 1, 0], dtype=int32)
    """
    concept = read_groups(store, name, is_task)
    where = f"{store.labels_where}: {concept.name!r}"
    if len(concept.groups) < 2:
        fault = f"only one group, {concept.groups[0]!r}" if concept.groups else "no labels"
        raise InputError(f"{where} has {fault}, and bias is measured between two or more. Choose another column.")
    where = f"{file_name(store.labels_where)}: {concept.name!r}"
    if unlabelled := int((concept.codes < 0).sum()):
        warn(f"{where} has no label in {unlabelled:,} of {len(store):,} rows. They are left out for it alone.")
    if (small := concept.sizes < SMALL_GROUP).any():
        warn(f"{where} has very small groups: {_with_sizes(concept, small)}.")
    return concept


def read_groups(store: Store, name: str, is_task: bool = False) -> Concept:
    """As `read_concept`, however few the groups and the labels are."""
    parts = [name] if column_named(store.labels.columns, name, name + MODEL_LABELLED) else name.split(":")
    concept = _read_column(store, parts[0].strip(), is_task)
    for part in parts[1:]:
        concept = _intersect(concept, _read_column(store, part.strip()), store.labels_where)
    return concept


def _read_column(store: Store, name: str, is_task: bool = False) -> Concept:
    marked = None if column_named(store.labels.columns, name) else column_named(store.labels, name + MODEL_LABELLED)
    column = marked or find_column(store.labels, name, store.labels_where)
    where = f"{store.labels_where}: {name!r}"
    try:
        codes, values = pd.factorize(cells := store.labels[column])
    except (TypeError, NotImplementedError):
        raise InputError(f"{where} holds lists, not labels. Give each row one label.") from None
    # Even in every spelling, real groups are far fewer than this; it spares cleaning a column of ids.
    spellings = [_spelling(value) for value in values[: 50 * limits.GROUPS]]
    keys = [label_key(spelling) for spelling in spellings]
    declared = list(map(_spelling, cells.cat.categories)) if isinstance(cells.dtype, pd.CategoricalDtype) else []
    order = dict.fromkeys(map(label_key, declared) if declared and cells.cat.ordered else sorted(keys))
    marks = _marks_for_no_label([*spellings, *declared], where)
    present = set(keys) - marks
    ordered = [key for key in order if key in present]
    count = len(ordered) if len(keys) == len(values) else len(values)
    are_numbers = sum(bool(_NUMBER.fullmatch(key)) for key in ordered) > 0.9 * len(ordered)
    if count > limits.NUMERIC_GROUPS and are_numbers and not (is_task and all(map(str.isdecimal, ordered))):
        raise InputError(
            f"{where} holds {count:,} different numbers, which look like measurements and not groups (the limit is "
            f"{limits.NUMERIC_GROUPS}). Put them into bands such as 20-29, or give the groups names."
        )
    limits.check(
        count, limits.GROUPS, f"groups in {name!r} of {store.labels_where}", "Merge some, or choose another column."
    )
    _refuse_a_number_spelt_twice(present, where)

    sizes = np.bincount(codes + 1, minlength=len(values) + 1)[1:]
    ranked = sorted(zip(-sizes, spellings, keys, strict=True), reverse=True)
    commonest = {key: spelling for _, spelling, key in ranked}
    positions = {key: position for position, key in enumerate(ordered)}
    recode = np.array([*(positions.get(key, -1) for key in keys), -1], np.int32)
    model_labelled = column_key(column).endswith(column_key(MODEL_LABELLED))
    groups = tuple(commonest[key] for key in ordered)
    plain = name.removesuffix(MODEL_LABELLED)  # beside true labels, the guesses keep their mark
    absent = tuple(group for group in declared if label_key(group) not in present | marks)
    name = name if column_named(store.labels.columns, plain) else plain
    concept = Concept(name, groups, recode[codes], model_labelled, absent=absent)
    if (mixed := np.array([_joins_groups(key, present) for key in ordered], bool)).any():
        raise InputError(
            f"{where} lists several groups in one cell: {_with_sizes(concept, mixed)}. Give each row one label, or "
            "none. A mix can be a group of its own, under a name such as 'A/B'."
        )
    return concept


def _marks_for_no_label(spellings: list[str], where: str) -> set[str]:
    """The keys that stand for no label in a column of these spellings."""
    others = {key: spelling for spelling in spellings if (key := label_key(spelling)) not in _NO_LABEL}
    codes = [spelling for spelling in others.values() if _CODE.fullmatch(spelling)]
    if codes and 2 * len(codes) >= len(others) and "na" in map(label_key, spellings):
        raise InputError(
            f"{where} has NA among codes such as {some(codes, 3)}, so it could be a group or mean no label. Give that "
            "group another name, or empty those cells."
        )
    # -1 is a group opposite 1, or on a scale that goes further down. So is - opposite +.
    numbers = {key.lstrip("+") for key in others if _NUMBER.fullmatch(key)}
    is_group = {"-1": numbers == {"-1", "1"} or "-2" in others, "-": "+" in others}
    return _NO_LABEL | {mark for mark, stays in is_group.items() if not stays}


def _refuse_a_number_spelt_twice(keys: set[str], where: str) -> None:
    """01 and 1, or 1.1 and 1.10, may be one group or two. (1) and 1- may be 1, or the -1 that means no label."""
    if keys in ({"1", "(1)"}, {"1", "1-"}) or keys >= {"(1)", "(2)"} or keys >= {"1-", "2-"}:  # signs, or a scale
        return
    spelt: dict[Decimal, str] = {}
    for key in sorted(keys):
        number = _DRESSED_NUMBER.fullmatch(re.sub(r"[, ](?=\d{3}\b)", "", key).replace(",", "."))
        if number and (twin := spelt.setdefault(Decimal(number[1]), key)) != key:
            raise InputError(
                f"{where} has both {twin!r} and {key!r}, which could be one number or two groups. Write each number in "
                "one way, with any minus sign in front, or give the groups names."
            )


def _joins_groups(key: str, keys: set[str]) -> bool:
    """Whether a label is a list of others, as in "Male;Female"."""
    parts = re.split(r"\s*[;,|]\s*", key)
    return len(parts) > 1 and set(parts) <= keys and not _NUMBER.fullmatch(key)


def _spelling(value: object) -> str:
    if isinstance(value, float | np.floating) and float(value).is_integer():  # whole numbers beside missing ones
        return str(int(value))
    return tidy(value.decode(errors="replace") if isinstance(value, bytes) else str(value))


def _intersect(first: Concept, second: Concept, where: str) -> Concept:
    name, width = f"{first.name}:{second.name}", len(second.groups)
    labelled = (first.codes >= 0) & (second.codes >= 0)
    pairs, positions = np.unique((first.codes * width + second.codes)[labelled], return_inverse=True)
    limits.check(len(pairs), limits.GROUPS, f"groups in {name!r} of {where}", "Cross columns with fewer groups.")
    codes = np.full(len(labelled), -1, np.int32)
    codes[labelled] = positions
    groups = tuple(f"{first.groups[pair // width]}:{second.groups[pair % width]}" for pair in pairs)
    return Concept(name, groups, codes, first.model_labelled or second.model_labelled)
