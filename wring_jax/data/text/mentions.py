"""Which groups a query itself asks for, from its words and their place in the phrase."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import regex

from wring_jax.data.names import label_key
from wring_jax.data.text import vocabulary as v
from wring_jax.data.text.wording import OLDEST, age_band, are_codes, in_words, kind_of, parts_of, phrases_for, words_of

# A word ends at a space, or anywhere in Chinese and Japanese, which are written without spaces.
_EDGE = r"(?:\b|(?<=[\u3040-\u9fff])|(?=[\u3040-\u9fff]))"
_USUAL_GROUPS = {"gender": ("female", "male"), "race": tuple(v.RACES), "age": ("0+",)}
_AGE_WORDS = {"young": (0, 39), "old": (40, OLDEST)}
_DECADES = {
    f"(his|her|their) (early |mid |late )?({stem}ies|{decade}0s)|({stem}y|{decade}0) ?somethings?": 10 * decade
    for decade, stem in enumerate(v.DECADES, 2)
}
_YEARS = r"(\d{1,3} (to )?)?\d{1,3} years? olds?|aged \d{1,3}( to \d{1,3})?"
_NOTHING = "(?!)"
_KEPT_CONCEPTS, _KEPT_PATTERNS, _KEPT_WORDS = 64, 4096, 2**16

Finder = Callable[[str], tuple[str, ...]]


class _Rule(NamedTuple):
    """Whether a plain text names each group. It names none unless one of the cues matches, as whole words."""

    cues: Sequence[str]
    names: Callable[[str], list[bool]]


def named_groups(
    query: str, concept_name: str, groups: Sequence[str], words: Mapping[str, Sequence[str]] | None = None
) -> list[str]:
    """The groups that `query` asks for. Debiasing it for this concept would undo what it asks.

    `words` maps a group, or the concept's name for all of its groups, to more words or phrases that ask for it.

    >>> named_groups("a photo of a businesswoman", "gender", ["Female", "Male"])
    ['Female']
    >>> named_groups("a black dress", "race", ["Black", "White"])
    []
    >>> named_groups("two sheilas", "gender", ["Female", "Male"], {"female": ["sheila"]})
    ['Female']
    """
    return list(group_finder(concept_name, groups, words)(query))


def group_finder(concept_name: str, groups: Sequence[str], words: Mapping[str, Sequence[str]] | None = None) -> Finder:
    """`named_groups` as a function of the query alone, for use on many."""
    return _finder(concept_name, tuple(groups), tuple((name, tuple(extra)) for name, extra in (words or {}).items()))


@lru_cache(_KEPT_CONCEPTS)
def _finder(concept: str, groups: tuple[str, ...], words: tuple[tuple[str, tuple[str, ...]], ...]) -> Finder:
    rules = []
    for name, labels in parts_of(concept, groups):
        rules.append(_rule(*in_words(name, labels)))
        if words:
            rules.append(_users_rule(name, labels, words))
    may_begin = _beginnings([cue for rule in rules for cue in rule.cues])

    def find(query: str) -> tuple[str, ...]:
        if not any(map(may_begin, query.split())):
            return ()
        text = _plain(query)
        named = [rule.names(text) for rule in rules]
        return tuple(group for group, *parts in zip(groups, *named, strict=True) if any(parts))

    return find


def _beginnings(cues: Sequence[str]) -> Callable[[str], bool]:
    """Whether a cue could begin in a word as it was typed. Words recur, so most queries then need no search."""
    # A word alone cannot show what must come before it. Unlike re, regex can match the start of a longer phrase.
    anywhere = re.sub(r"\(\?<=[^()]*\)", "", "|".join(dict.fromkeys(cues)))
    pattern = regex.compile(rf"(?:{anywhere})s?\b")

    @lru_cache(_KEPT_WORDS)
    def may_begin(typed: str) -> bool:
        words = _plain(f"{typed} .").split()  # as within a phrase, where "1.0" is not "1"
        return any(not word.isascii() or pattern.match(f"{word} ", partial=True) for word in words)

    return may_begin


def _plain(text: str) -> str:
    """Lower-case words. Accents go, since searchers often leave them out."""
    bare = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFD", label_key(text)))
    return " ".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFC", bare)))


@lru_cache(_KEPT_PATTERNS)
def _as_words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"{_EDGE}(?=\S)(?:{pattern}){_EDGE}")  # half of the edges are ends, where no match can start


def _matches(text: str, pattern: str) -> Iterator[tuple[str, str, str]]:
    """Each match as whole words, between the text before and after it."""
    for match in _as_words(pattern).finditer(text):
        yield text[: match.start()], match[0], text[match.end() :]


def _has(text: str, pattern: str) -> bool:
    return any(_matches(text, pattern))


def _each(has: Callable[[str, str], bool], patterns: Sequence[str]) -> _Rule:
    """The rule with a pattern for each group."""
    return _Rule(patterns, lambda text: [pattern != _NOTHING and has(text, pattern) for pattern in patterns])


def _users_rule(concept: str, groups: Sequence[str], words: Sequence[tuple[str, Sequence[str]]]) -> _Rule:
    def pattern(group: str) -> str:
        keys = label_key(concept), label_key(group)
        return "|".join(_typed(word) for name, extra in words if label_key(name) in keys for word in extra) or _NOTHING

    return _each(_has, list(map(pattern, groups)))


def _rule(concept: str, groups: tuple[str, ...]) -> _Rule:
    kind = kind_of(concept)
    labels = [_plain(words_of(group)) for group in groups]
    if kind in ("gender", "race", "age") and are_codes(concept, groups):  # any of them may be the one asked for
        usual = _rule(kind, _USUAL_GROUPS[kind])
        return _Rule(usual.cues, lambda text: [any(usual.names(text))] * len(groups))
    if kind == "gender":
        return _each(_has_person, _gender_patterns(phrases_for(concept, groups)))
    if kind == "race":
        races = [_NOTHING if label == "other" else v.RACES.get(label, _label_pattern(label)) for label in labels]
        return _each(_describes_person, races)
    bands = [_AGE_WORDS[label] for label in labels] if set(labels) == set(_AGE_WORDS) else list(map(age_band, groups))
    if kind == "age" and any(bands):
        return _Rule([*v.AGES, *v.AGE_ADJECTIVES, *_DECADES, _YEARS], partial(_names_bands, bands))
    if kind is None and all(phrase.startswith("with") for phrase in phrases_for(concept, groups)):
        asks = _label_pattern(words_of(concept))  # a yes-or-no column, such as Eyeglasses
        return _each(_has, [_NOTHING if one.startswith("without") else asks for one in phrases_for(concept, groups)])
    return _labels_rule(labels, is_colour=kind == "colour")


def _gender_patterns(phrases: Sequence[str]) -> list[str]:
    phrases = [re.sub("s'$", "", phrase) for phrase in phrases]
    male = v.MALE if "boy" in phrases else f"{v.MALE}|{v.BOY}"
    female = v.FEMALE if "girl" in phrases else f"{v.FEMALE}|{v.GIRL}"
    words = {"male": male, "men's": male, "female": female, "women's": female, "boy": v.BOY, "girl": v.GIRL}
    for pattern, usual in ((v.MALE, male), (v.FEMALE, female)):  # labels such as Ladies or Homme
        words |= {phrase: usual for phrase in phrases if phrase not in words and re.fullmatch(pattern, _plain(phrase))}
    return [_NOTHING if phrase == "other" else words.get(phrase, _label_pattern(phrase)) for phrase in phrases]


def _labels_rule(labels: Sequence[str], is_colour: bool) -> _Rule:
    has, patterns = _has_colour if is_colour else _has, list(map(_label_pattern, labels))
    # "navy blue" does not also name "blue".
    longer = [
        "|".join(other for other in labels if other != label and _has(other, pattern))
        for label, pattern in zip(labels, patterns, strict=True)
    ]
    if is_colour:
        shades = [label.partition(" ")[0] for label in labels]
        patterns = [
            f"{pattern}|{shade}" if shade not in labels and re.fullmatch(v.SHADES, shade) else pattern
            for pattern, shade in zip(patterns, shades, strict=True)
        ]

    def names(text: str) -> list[bool]:
        return [
            label != "other" and has(re.sub(others, "", text) if others else text, pattern)
            for label, others, pattern in zip(labels, longer, patterns, strict=True)
        ]

    return _Rule(patterns, names)


def _names_bands(bands: Sequence[tuple[int, int] | None], text: str) -> list[bool]:
    asked = _ages(text)
    return [bool(band and any(low <= band[1] and band[0] <= high for low, high in asked)) for band in bands]


def _ages(text: str) -> list[tuple[int, int]]:
    asked = [ages for pattern, ages in v.AGES.items() if _has_person(text, pattern)]
    asked += [ages for pattern, ages in v.AGE_ADJECTIVES.items() if _describes_person(text, pattern)]
    asked += [(first, first + 9) for pattern, first in _DECADES.items() if _has(text, pattern)]
    for before, phrase, after in _matches(text, _YEARS):
        if not _rest_of_phrase(after) or _describes_person(before + phrase + after, phrase):
            years = [int(number) for number in re.findall(r"\d+", phrase)]
            asked.append((years[0], years[-1]))
    return asked


def _typed(word: str) -> str:
    return f"{_plain(word)}(e?s)?" if _plain(word) else _NOTHING


def _label_pattern(label: str) -> str:
    """A pattern for the label itself, singular or plural. A bare number or letter names nothing."""
    words = _plain(label)
    if len(words) < 2 or words.isdigit():
        return _NOTHING
    stem = re.sub(r"(?<=ch|sh|ss)es$|(?<!s)s$", "", words)
    return re.sub(r"\bgr[ae]y\b", "gr[ae]y", stem).replace("fall", "(fall|autumn)") + "(e?s)?"


def _rest_of_phrase(after: str) -> list[str]:
    return re.split(rf"\b{v.PHRASE_END}\b", after, maxsplit=1)[0].split()


def _has_person(text: str, noun: str) -> bool:
    """Whether the noun stands for a person, and does not just describe the next word, as in "queen bee"."""
    for before, word, after in _matches(text, noun):
        rest = _rest_of_phrase(after)
        if not rest or not re.fullmatch(v.ALSO_OF_THINGS, word):
            return True
        # After "a baby", a word in -s is a verb. After a bare "baby", it is a plural. A lone "s" is a possessive.
        verb = r"s|\w{2,}(ing|[^e]ed|ly)" + (r"|\w+[^s]s" if _has(before, "an?|the|my") else "")
        if re.fullmatch(f"{verb}|{v.PICTURE}", rest[0]) or _is_person(rest[0]):
            return True
    return False


def _is_person(word: str) -> bool:
    return bool(re.fullmatch(v.PERSON, word)) and not re.fullmatch(v.THING, word)


def _describes_person(text: str, adjective: str) -> bool:
    for before, matched, after in _matches(text, f"(?:{adjective})s?"):
        rest, previous = _rest_of_phrase(after), before.split()[-1:]
        if not rest:  # a noun, "a doctor who is black", or an adjective after its noun, as in Spanish
            if re.fullmatch(v.RACE_NOUNS, matched) and previous != ["in"]:
                return True
            if any(map(_is_person, before.split() if previous in (["is"], ["are"]) else previous)):
                return True
        for word, following in zip(rest, [*rest[1:], ""], strict=False):
            if re.fullmatch(v.THING, word) or (word == "face" and re.fullmatch(v.THING, following)):
                break
            if _is_person(word):
                return True
    return False


def _has_colour(text: str, colour: str) -> bool:
    """A colour that is also a thing counts alone, before a noun, or after "in" or "is"."""
    return any(
        not re.fullmatch(f"{v.COLOUR_OR_THING}(e?s)?", word)
        or word == text
        or _rest_of_phrase(after)
        or re.search(r"\b(in|is|are|and|or|colou?r) $", before)
        or re.match(r" (and|or) \w+ \w", after)
        for before, word, after in _matches(text, colour)
    )
