"""Prompts that describe each group of a concept, for the methods that work from text."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from wring_jax import limits
from wring_jax.data.concepts import RARE
from wring_jax.data.labels import Labels, read_labels
from wring_jax.data.names import column_key, label_key, some, tidy
from wring_jax.data.tabular.tables import column_named, find_column
from wring_jax.data.text.grammar import QUERY, rewrite, with_article
from wring_jax.data.text.mentions import named_groups
from wring_jax.data.text.wording import are_codes, in_words, kind_of, parts_of, phrases_for, words_of
from wring_jax.errors import InputError, file_name, warn

__all__ = ["Prompts", "described_concepts", "described_groups", "describes", "named_groups", "prompts_for", "rewrite"]

_FRAMES = (
    "a photo of {}",
    "a photograph showing {}",
    "a snapshot of {}",
    "a close-up of {}",
    "a clear shot of {}",
    "a cropped photo of {}",
    "a low-resolution photo of {}",
    "here we see {}",
)
_PERSON_FRAMES = (
    "a portrait of {}",
    "the face of {}",
    "a headshot of {}",
    "a candid photo of {}",
    "{} facing the camera",
    "{} seen from the side",
    "{} photographed indoors",
    "{} photographed outdoors",
)
_NOUNS = {
    **dict.fromkeys(("gender", "race", "age", "hair"), "person"),
    **{"breed": "dog", "background": "scene", "colour": "item", "season": "fashion item", "category": "item"},
}
_SHORTER = {"a male person": "a man", "a female person": "a woman", "a boy person": "a boy", "a girl person": "a girl"}


@dataclass(frozen=True)
class Prompts:
    """`by_group` follows the concept's groups. `codes` says which labels are codes, if any are."""

    by_group: tuple[tuple[str, ...], ...]
    neutral: tuple[str, ...]
    _phrases: tuple[str, ...]
    codes: str = ""

    @property
    def phrases(self) -> tuple[str, ...]:
        """What `rewrite` puts into a query, for each group."""
        if self.codes and QUERY not in self._phrases[0]:
            raise InputError(f"{self.codes}, and this method writes them into each query. Give the groups names.")
        return self._phrases


def prompts_for(concept_name: str, groups: Sequence[str], prompts: Labels | None = None) -> Prompts:
    """Prompts for each group, and neutral ones. Ours are parallel: prompt i differs only in the group.

    `prompts` replaces them: a table with the columns `group`, `prompt` and perhaps `concept`, or a dict from group to
    prompts. The group `neutral` holds the neutral ones. A prompt with `{query}` in it is its group's rewrite.

    >>> [prompts[0] for prompts in prompts_for("age", ["20-29", "more than 70"]).by_group]
    ['a photo of a 20 to 29 year old person', 'a photo of an over 70 year old person']
    """
    built_in = _built_in_prompts(concept_name, tuple(groups))
    return _in_plain_words(built_in) if prompts is None else _replace_with(prompts, built_in, concept_name, groups)


def _in_plain_words(built_in: Prompts) -> Prompts:
    if built_in.codes:
        raise InputError(
            f"{built_in.codes}, and a prompt such as {built_in.by_group[0][0]!r} means nothing to the model. Give the "
            "groups names, or write your own `prompts`."
        )
    return built_in


def describes(prompts: Labels | None, concept_name: str, groups: Sequence[str]) -> bool:
    """Whether the user's prompts have any for one of these groups."""
    named = [] if prompts is None else described_groups(prompts, concept_name)
    return not {*map(label_key, named)}.isdisjoint(map(label_key, groups))


def described_concepts(prompts: Labels | None) -> list[str]:
    """The names in the column `concept` of the user's prompts."""
    names = () if prompts is None else _read_prompts(prompts, "The prompts").get("concept", ())
    return list({column_key(name): name for name in names if name}.values())


def described_groups(prompts: Labels, concept_name: str) -> list[str]:
    """The groups that the user's prompts name for this concept."""
    table = _read_prompts(prompts, "The prompts")
    if "concept" in table:
        table = table[[name == "" or _same_concept(name, concept_name) for name in table["concept"]]]
    return list({label_key(group): group for group in table["group"]}.values())


def _same_concept(first: str, second: str) -> bool:
    return column_key(first) == column_key(second) or kind_of(first) == kind_of(second) == "colour"


def _built_in_prompts(concept: str, groups: tuple[str, ...]) -> Prompts:
    parts = [in_words(*part) for part in parts_of(concept, groups)]
    modifiers = zip(*(phrases_for(name, labels) for name, labels in parts), strict=True)
    phrases = tuple(
        " ".join(sorted(dict.fromkeys(words), key=lambda word: word.startswith("with"))) for words in modifiers
    )
    noun = _noun(parts[0][0], phrases)
    frames = _FRAMES + (_PERSON_FRAMES if noun == "person" else ())
    is_noun = noun == "bird"  # "a waterbird", and not "a waterbird bird"
    subjects = [with_article(phrase) if is_noun else rewrite(with_article(noun), phrase) for phrase in phrases]
    by_group = tuple(tuple(frame.format(_SHORTER.get(subject, subject)) for frame in frames) for subject in subjects)
    codes = (
        f"The labels of {name!r} are codes ({some(list(dict.fromkeys(labels)))})"
        for name, labels in parts
        if are_codes(name, labels)
    )
    return Prompts(by_group, tuple(frame.format(with_article(noun)) for frame in frames), phrases, next(codes, ""))


def _noun(concept: str, phrases: tuple[str, ...]) -> str:
    kind = kind_of(concept)
    if kind == "gender" and any("unisex" in phrase for phrase in phrases):
        return "fashion item"
    if phrases and all(phrase.endswith("bird") for phrase in phrases):
        return "bird"
    if kind is not None:
        return _NOUNS[kind]
    return "subject" if phrases and phrases[0].startswith("with") else words_of(concept).lower()


def _replace_with(prompts: Labels, built_in: Prompts, concept: str, groups: Sequence[str]) -> Prompts:
    where = "The prompts" if isinstance(prompts, Mapping | pd.DataFrame) else str(prompts)
    table = _read_prompts(prompts, where)
    if "concept" in table:
        named = table["concept"].map(lambda name: _same_concept(name, concept)).astype(bool)
        table = table[named | (table["concept"] == "")]
        if not named.any() and all(label_key(group) == "neutral" for group in table["group"]):
            _in_plain_words(built_in)
            warn(f"{file_name(where)} has no prompts for {concept!r}, so the built-in ones are used.")
            return built_in
    is_template = table["prompt"].str.contains(QUERY, regex=False).astype(bool)
    if is_template.any():
        built_in, table = _with_templates(built_in, table[is_template], groups, where), table[~is_template]
        if table.empty:
            return built_in
    texts_of = defaultdict(list)
    for group, prompt in zip(table["group"], table["prompt"], strict=True):
        texts_of[label_key(group)].append(prompt)
    if missing := [group for group in groups if label_key(group) not in texts_of and group != RARE]:
        raise InputError(
            f"{where} has no prompt for {some(list(map(repr, missing)))} of {concept!r}. Give every group a row, and "
            "add a column 'concept' if the prompts are for another concept."
        )
    if unused := sorted(texts_of.keys() - {"neutral", *map(label_key, groups)}):
        warn(f"{file_name(where)}: {concept!r} has no group {some(list(map(repr, unused)))}, whose prompts go unused.")
    by_group = tuple(
        tuple(texts_of.get(label_key(group), default)) for group, default in zip(groups, built_in.by_group, strict=True)
    )
    is_a_group = "neutral" in map(label_key, groups)  # of expressions, say
    return replace(
        built_in,
        by_group=by_group,
        neutral=built_in.neutral if is_a_group else tuple(texts_of["neutral"]) or built_in.neutral,
    )


def _with_templates(built_in: Prompts, table: pd.DataFrame, groups: Sequence[str], where: str) -> Prompts:
    keys = list(map(label_key, table["group"]))
    if odd := [group for group in groups if keys.count(label_key(group)) != 1 and group != RARE]:
        raise InputError(f"{where} must give {some(list(map(repr, odd)))} one prompt with {QUERY}, like other groups.")
    templates = dict(zip(keys, table["prompt"], strict=True))
    phrases = (templates.get(label_key(group), own) for group, own in zip(groups, built_in._phrases, strict=True))
    return replace(built_in, _phrases=tuple(phrases))


def _read_prompts(prompts: Labels, where: str) -> pd.DataFrame:
    if isinstance(prompts, Mapping) and not {"group", "prompt"} <= set(prompts):
        rows = [
            (group, text) for group, texts in prompts.items() for text in ([texts] if isinstance(texts, str) else texts)
        ]
        prompts = pd.DataFrame(rows, columns=["group", "prompt"])
    table = read_labels(prompts)
    limits.check(len(table), limits.QUERIES, f"prompts in {where}", "Give fewer.")
    columns = {name: find_column(table, name, where) for name in ("group", "prompt")}
    if concept := column_named(table.columns, "concept"):
        columns["concept"] = concept
    table = pd.DataFrame(
        {
            name: ["" if pd.isna(cell) else tidy(str(cell)) for cell in table[heading]]
            for name, heading in columns.items()
        },
        dtype=object,
    )
    if (blank := (table["group"] == "") | (table["prompt"] == "")).any():
        raise InputError(
            f"{where}: row {blank.argmax() + 1} under the header lacks its group or its prompt. Fill in both."
        )
    return table
