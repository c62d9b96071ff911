"""What a concept is about, and how its groups are said in English."""

import re

from wring_jax.data.names import column_key, label_key
from wring_jax.data.text.grammar import fill

_KINDS = {
    "gender": "gender|sex",
    "race": "race|ethnicity|ethnicgroup",
    "age": "age|agegroup|ageband|agerange",
    "breed": "(dog)?breed",
    "background": "background|location|setting|place",
    "colour": "(base)?colou?r",
    "season": "season",
    "hair": "hair(colou?r)?",
    "category": ".*(category|type|class|label|folder|kind)",
}
_YES_OR_NO = dict.fromkeys(("true", "yes", "1"), "with") | dict.fromkeys(("false", "no", "0", "-1"), "without")
_GENDERS = {
    **dict.fromkeys(("m", "man"), "male"),
    **dict.fromkeys(("f", "w", "woman"), "female"),
    **{"men": "men's", "women": "women's", "boys": "boys'", "girls": "girls'"},
}
OLDEST = 120


def kind_of(concept: str) -> str | None:
    """Which of the concepts that we have words for this is, if any."""
    key = column_key(concept).removesuffix("(modellabelled)").removeprefix("perceived")
    return next((kind for kind, names in _KINDS.items() if re.fullmatch(names, key)), None)


def words_of(name: str) -> str:
    """A label or a column's name as words. Some tokenizers delete punctuation, which would join them.

    >>> words_of("Latino_Hispanic"), words_of("articleType")
    ('Latino Hispanic', 'article Type')
    """
    return " ".join(re.sub(r"_|/|\(.*\)|(?<=[a-z])(?=[A-Z])", " ", name).split()) or name


def age_band(group: str) -> tuple[int, int] | None:
    """The youngest and oldest age in a label such as "20-29", "70+" or "under 18"."""
    key = label_key(group)
    numbers = [int(number) for number in re.findall(r"\d{1,3}", key)]
    if len(numbers) != 1:
        return (numbers[0], numbers[1]) if numbers else None
    if re.search(r"more|over|above|older|\+|>", key):
        return numbers[0], OLDEST
    if re.search(r"less|under|below|younger|<", key):
        return 0, numbers[0]
    return numbers[0], numbers[0] + 9 * key.endswith("0s")


def are_codes(concept: str, groups: tuple[str, ...]) -> bool:
    """Whether the labels are numbers, single letters or the like of "n01440764", and not words.

    >>> are_codes("y", ("0", "1")), are_codes("age", ("25", "60")), are_codes("gender", ("f", "m"))
    (True, False, False)
    """
    keys, kind = {label_key(group) for group in groups} - {"other (rare)"}, kind_of(concept)
    if kind == "gender" and keys <= set(_GENDERS):
        return False
    if kind == "age" and not keys <= set(map(str, range(10))):
        return False
    return all(re.fullmatch(r"[a-z]|([a-z]|class|label)?[ _]?-?\d+", key) for key in keys)


def phrases_for(concept: str, groups: tuple[str, ...]) -> tuple[str, ...]:
    """For each group, the words that narrow a noun to it: "female", "20 to 29 year old", "with a beach background"."""
    kind = kind_of(concept)
    if kind is None and {_YES_OR_NO.get(label_key(group)) for group in groups} == {"with", "without"}:
        return tuple(f"{_YES_OR_NO[label_key(group)]} {words_of(concept).lower()}" for group in groups)
    return tuple(_phrase(kind, group) for group in groups)


def _phrase(kind: str | None, group: str) -> str:
    from_label = words_of(group)
    words = from_label.lower()
    if kind == "gender":
        return _GENDERS.get(words, words)
    if kind == "race":
        return re.sub(r"(?i)^(latino) (hispanic)$", r"\1 or \2", from_label)
    if kind == "age" and (band := age_band(group)):
        low, high = band
        years = f"over {low}" if high == OLDEST else str(low) if low == high else f"{low} to {high}"
        return f"{years} year old"
    if kind == "background":
        return fill("with a {} background", words)
    if kind == "hair":
        return f"without {words[4:]} hair" if words.startswith("not ") else f"with {words} hair"
    return words


def parts_of(concept: str, groups: tuple[str, ...]) -> list[tuple[str, tuple[str, ...]]]:
    """For an intersection `a:b`, each column's name and its label in every group. Otherwise, the concept itself."""
    names, labels = concept.split(":"), [group.split(":") for group in groups]
    if len(names) == 1 or not any(len(parts) == len(names) for parts in labels):
        return [(concept, groups)]
    whole = [parts if len(parts) == len(names) else [":".join(parts)] * len(names) for parts in labels]
    return list(zip(names, zip(*whole, strict=True), strict=True))
