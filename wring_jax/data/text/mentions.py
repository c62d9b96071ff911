"""Which groups a query itself asks for. The word lists are English, and are ours."""

import re
from collections.abc import Sequence

from wring_jax.data.names import label_key
from wring_jax.data.text.wording import OLDEST, age_band, kind_of, parts_of, phrases_for, words_of

_TRADES = "business|police|fire|sales|chair|sports|spokes|crafts|fisher|post|camera|congress|service|horse|work|gentle"
_BOY, _GIRL = r"(school)?boys?", r"(school)?girls?"
_MALE = (
    rf"males?|({_TRADES})?m[ae]n(?! made)|mens|menswear|masculine|guys?|he|his|him|(grand)?(father|son)s?"
    r"|dads?|grandpas?"
    r"|husbands?|brothers?|uncles?|boyfriends?|kings?|princes?|(bride)?grooms?|mr"
)
_FEMALE = (
    r"females?|\w*wom[ae]n|womens|womenswear|feminine|lady|ladies|she|hers?|(grand)?(mother|daughter)s?"
    r"|m[ou]ms?|grandmas?"
    r"|(house)?wi(fe|ves)|sisters?|aunts?|girlfriends?|queens?|brides?|(princ|actr|waitr|host|steward)ess(es)?|mrs|ms"
)
_AGES = {
    r"bab(y|ies)|infants?|newborns?|toddlers?": (0, 2),
    rf"child|children|kids?|{_BOY}|{_GIRL}": (3, 12),
    r"teens?|teenagers?|teenaged?|adolescents?": (13, 19),
    r"middle aged": (40, 59),
    r"elderly|pensioners?|retirees?|senior citizens?|grand(mother|father|parent|ma|pa)s?": (65, OLDEST),
}
# These say an age, or below a race, only of a person: not in "an old car" or "a black dress".
_AGE_ADJECTIVES = {r"young": (0, 29), r"(?<!year )(?<!years )(old|older)": (60, OLDEST)}
_RACES = {
    "black": r"black|african( american)?",
    "white": r"white|caucasian|european",
    "east asian": r"(?<!south )east asian|(?<!east )(?<!south )(?<!southeast )asian|chinese|japanese|korean",
    "southeast asian": r"south ?east asian|(?<!east )(?<!south )asian|filipin[oa]|vietnamese|thai|indonesian",
    "asian": r"asian|chinese|japanese|korean",
    "indian": r"indian|south asian",
    "middle eastern": r"middle eastern|arab|persian",
    **dict.fromkeys(("latino hispanic", "latino", "hispanic"), r"latin[oax]|hispanic|latin american|mexican"),
}
_PERSON = (
    rf"{_MALE}|{_FEMALE}|{'|'.join(_AGES)}|people|famil(y|ies)|(person|face|individual|adult|couple|friend|parent|student"
    r"|nurse|ceo|chef|cook|judge|athlete|pilot|model|criminal|immigrant|patient|president|executive|professional|guard"
    r"|architect|mechanic|assistant|attendant|accountant|employee|thief|suspect|boss|secretary|citizen|\w{3,}(er|or|ist|ian|man))s?"
)
_THING = (
    r"hair|haired|eyed|beard|bearded|shirt|dress|suit|coat|collar|hat|tie|belt|background|(sweat|blaz|jump|trous|sneak|leath"
    r"|flow|pap|comput|wat|pepp|tig|mirr|col|colo|bord|lett|dinn|tow|slipp|pullov|post|scoot|print|mark|burg|monit|flo|do)[eou]r"
)
_PHRASE_END = (
    r"a|an|the|and|or|of|in|on|at|by|to|for|from|with|without|near|beside|behind|over|under|that|who|is|are|worn"
    r"|\w{3,}ing(?= (?:a|an|the)\b|$)"
)


def named_groups(query: str, concept_name: str, groups: Sequence[str]) -> list[str]:
    """The groups that `query` names, by whole words and their synonyms. Debiasing it would undo what it asks.

    >>> named_groups("a photo of a businesswoman", "gender", ["Female", "Male"])
    ['Female']
    >>> named_groups("a black dress", "race", ["Black", "White"])
    []
    """
    text = _plain(query)
    named = [_names(text, name, labels) for name, labels in parts_of(concept_name, tuple(groups))]
    return [group for group, *parts in zip(groups, *named, strict=True) if any(parts)]


def _plain(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", label_key(text)))


def _has(text: str, pattern: str) -> bool:
    return re.search(rf"\b({pattern})\b", text) is not None


def _names(text: str, concept: str, groups: tuple[str, ...]) -> list[bool]:
    kind = kind_of(concept)
    labels = [_plain(words_of(group)) for group in groups]
    if kind == "gender":
        phrases = phrases_for(concept, groups)
        male = _MALE if "boys'" in phrases else f"{_MALE}|{_BOY}"
        female = _FEMALE if "girls'" in phrases else f"{_FEMALE}|{_GIRL}"
        words = {"male": male, "men's": male, "female": female, "women's": female, "boys'": _BOY, "girls'": _GIRL}
        return [_has(text, words.get(phrase, _own_words(phrase))) for phrase in phrases]
    if kind == "race":
        return [label != "other" and _describes_person(text, _RACES.get(label, _own_words(label))) for label in labels]
    if kind == "age" and any(bands := [age_band(group) for group in groups]):
        asked = [ages for pattern, ages in _AGES.items() if _has(text, pattern)]
        asked += [ages for pattern, ages in _AGE_ADJECTIVES.items() if _describes_person(text, pattern)]
        asked += [
            (int(low or high), int(high))
            for low, high in re.findall(r"\b(?:(\d{1,3}) (?:to )?)?(\d{1,3}) years? old", text)
        ]
        return [bool(band and any(low <= band[1] and band[0] <= high for low, high in asked)) for band in bands]
    if kind is None and all(phrase.startswith("with") for phrase in phrases_for(concept, groups)):
        asks = _has(text, _own_words(words_of(concept)))  # a yes-or-no column, such as Eyeglasses
        return [asks and not phrase.startswith("without") for phrase in phrases_for(concept, groups)]
    # "navy blue" does not also name "blue".
    longer = [[other for other in labels if other != label and _has(other, _own_words(label))] for label in labels]
    return [
        label != "other" and _has(re.sub("|".join(others) or "$", "", text), _own_words(label))
        for label, others in zip(labels, longer, strict=True)
    ]


def _own_words(label: str) -> str:
    """A pattern for the label itself, singular or plural. A bare number or letter names nothing."""
    words = _plain(label)
    if len(words) < 2 or words.isdigit():
        return "(?!)"
    stem = re.sub(r"(?<=ch|sh|ss)es$|(?<!s)s$", "", words)
    return re.sub(r"\bgr[ae]y\b", "gr[ae]y", stem).replace("fall", "(fall|autumn)") + "(e?s)?"


def _describes_person(text: str, adjective: str) -> bool:
    for found in re.finditer(rf"\b({adjective})s?\b", text):
        before, after = text[: found.start()], text[found.end() :]
        words = re.split(rf"\b(?:{_PHRASE_END})\b", after, maxsplit=1)[0].split()
        if not words:  # "a doctor who is black", or a noun: "an Asian"
            is_noun = not re.fullmatch(r"(black|white|young|old|older)s?", found[0])
            if is_noun or (before.endswith((" is ", " are ")) and _has(before, _PERSON)):
                return True
        for word in words:
            if re.fullmatch(f"({_THING})s?", word):
                break
            if re.fullmatch(_PERSON, word):
                return True
    return False
