"""What a concept is about, and how its groups are said in English."""

import math
import re

from wring_jax.data.names import column_key, label_key
from wring_jax.data.text.grammar import fill

_KINDS = {
    "gender": "gender|sex",
    "race": "race|ethnicity|ethnicgroup",
    "age": "age(group|band|range|bin|bracket|category|class)?s?",
    "breed": "(dog)?breed",
    "background": "background|location|setting|place",
    "colour": "(base)?colou?r",
    "season": "season",
    "hair": "hair(colou?r)?",
    "category": ".*(category|type|class|label|folder|kind)",
}
_YES_OR_NO = dict.fromkeys(("true", "yes", "1"), "with") | dict.fromkeys(("false", "no", "0", "-1"), "without")
_GENDERS = {
    **dict.fromkeys(("m", "man", "men", "male", "males"), "male"),
    **dict.fromkeys(("f", "w", "woman", "women", "female", "females"), "female"),
    **{"boy": "boy", "boys": "boy", "girl": "girl", "girls": "girl"},
}
_DEPARTMENTS = {"men": "men's", "women": "women's", "boys": "boys'", "girls": "girls'"}
# A yes-or-no column that is named after one group: its concept, that group, and the other.
_EITHER = {
    "male": ("gender", "male", "female"),
    "female": ("gender", "female", "male"),
    "young": ("age", "young", "old"),
}
_INTERVAL = re.compile(r"([(\[])(-?[\d.]+|-inf), (-?[\d.]+|inf)([)\]])")
_CODE = re.compile(r"[a-z]|([a-z]|class|label|group|cluster)?[\W\d_]*\d[\W\d_]*")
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
    """The youngest and oldest age in a label such as "20-29", "70+", "under 18" or an interval from pandas.

    >>> age_band("(17.999, 38.0]"), age_band("[38, 60)"), age_band("(60, inf]")
    ((18, 38), (38, 59), (60, 120))
    """
    key = label_key(group)
    if interval := _INTERVAL.fullmatch(key):
        low, high = max(float(interval[2]), -1), min(float(interval[3]), OLDEST + 1)
        if high >= OLDEST:
            return max(round(low), 0), OLDEST
        youngest = max(math.floor(low) + 1 if interval[1] == "(" else math.ceil(low), 0)
        return youngest, max(youngest, math.floor(high) if interval[4] == "]" else math.ceil(high) - 1)
    numbers = [int(number) for number in re.findall(r"(\d{1,3})(?:\.\d+)?", key)]
    if len(numbers) != 1:
        return (numbers[0], numbers[1]) if numbers else None
    if re.search(r"more|over|above|older|\+|>", key):
        return numbers[0], OLDEST
    if re.search(r"less|under|below|younger|<", key):
        return 0, numbers[0]
    return numbers[0], numbers[0] + 9 * key.endswith("0s")


def are_codes(concept: str, groups: tuple[str, ...]) -> bool:
    """Whether most labels are numbers, single letters or the like of "n01440764", and not words.

    >>> are_codes("y", ("0", "1")), are_codes("age", ("25", "60")), are_codes("gender", ("f", "m"))
    (True, False, False)
    """
    keys, kind = {label_key(group) for group in groups} - {"other (rare)"}, kind_of(concept)
    if keys <= {"true", "false", "yes", "no"}:  # only the column's name can say what they mean
        return kind is not None or bool(_CODE.fullmatch(label_key(concept)))
    if kind == "gender":
        keys -= _GENDERS.keys()
    bands = filter(None, map(age_band, keys if kind == "age" else ()))
    if any(low < high or high > max(9, min(len(keys), 20)) for low, high in bands):  # years, not the numbers of bands
        return False
    return 2 * sum(bool(_CODE.fullmatch(key)) for key in keys) > len(set(groups))


def in_words(concept: str, groups: tuple[str, ...]) -> tuple[str, tuple[str, ...]]:
    """A yes-or-no column that is named after a group, as its concept and groups. Any other is returned as it is.

    >>> in_words("is_female", ("0", "1"))
    ('gender', ('male', 'female'))
    """
    name = re.sub(r"^(is|gender|sex)|\(modellabelled\)$", "", column_key(concept))
    answers = [_YES_OR_NO.get(label_key(group)) for group in groups]
    if (either := _EITHER.get(_GENDERS.get(name, name))) and len(name) > 1 and {"with", "without"} <= set(answers):
        meanings = {"with": either[1], "without": either[2]}
        return either[0], tuple(
            meanings.get(answer or "", group) for answer, group in zip(answers, groups, strict=True)
        )
    return concept, groups


def phrases_for(concept: str, groups: tuple[str, ...]) -> tuple[str, ...]:
    """For each group, the words that narrow a noun to it: "female", "20 to 29 year old", "with a beach background"."""
    kind, keys = kind_of(concept), list(map(label_key, groups))
    if kind is None and set(map(_YES_OR_NO.get, keys)) == {"with", "without"}:
        return tuple(f"{_YES_OR_NO[key]} {words_of(concept).lower()}" for key in keys)
    if kind == "gender" and "unisex" in keys:  # then "men" says whom a product is for
        return tuple(_DEPARTMENTS.get(key) or _phrase(kind, group) for key, group in zip(keys, groups, strict=True))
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
