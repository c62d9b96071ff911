"""The little English that queries and prompts need."""

import re

# Words whose first sound is not what their first letter suggests.
_TAKES_A = r"uni(?!m|n|d)|us[eu]|ut[io]|uk|uga|eu|one\b|once"
_TAKES_AN = r"hour|honest|hono|heir|8|1[18]\b"
_FRAME = (
    r"(\S+ ){0,5}?(photo|photograph|picture|image|portrait|drawing|painting|snapshot|close-up|view)s? (of|showing) "
)
_DETERMINER = r"(the|this|that|these|those|my|our|some|many|several|two|three|four|\d+)"


def with_article(phrase: str) -> str:
    """`phrase` after "a" or "an".

    >>> [with_article(phrase) for phrase in ("unruly dog", "unisex shirt", "honest man")]
    ['an unruly dog', 'a unisex shirt', 'an honest man']
    """
    vowel = re.match(f"(?!{_TAKES_A})[aeiou]|{_TAKES_AN}", phrase, re.IGNORECASE)
    return f"{'an' if vowel else 'a'} {phrase}"


def fill(template: str, phrase: str) -> str:
    """Put `phrase` for the {} of `template`, and make an "a" just before it agree."""
    before, _, after = template.partition("{}")
    if re.search(r"\ba $", before):
        return before[:-2] + with_article(phrase) + after
    return before + phrase + after


QUERY = "{query}"


def rewrite(query: str, phrase: str) -> str:
    """The query about one group: "a {group} {query}" in section 5.3 of Gerych et al.

    `phrase` goes before the query's subject. Any part of it from "with" or "without" onward goes at the end. A phrase
    with `{query}` in it is a template, and the query goes there.

    >>> rewrite("a photo of an angry person", "female")
    'a photo of a female angry person'
    >>> rewrite("a photo of a dog guarding", "corgi with a beach background")
    'a photo of a corgi dog guarding with a beach background'
    """
    if QUERY in phrase:
        return phrase.replace(QUERY, query.strip())
    before, after = (part.strip() for part in _split(phrase, r"\bwith(out)?\b"))
    text, stop = _split(query.strip(), r"[.!?]*$")
    if before:
        frame = re.match(_FRAME, text, re.IGNORECASE)
        lead, subject = (frame[0], text[frame.end() :]) if frame else ("", text)
        if before.endswith("dog") and re.search(r"\bdog\b", subject):  # not "a bulldog dog"
            subject = re.sub(r"\bdog\b", lambda _: before, subject, count=1)
        elif article := re.match(r"an? ", subject, re.IGNORECASE):
            subject = with_article(f"{before} {subject[article.end() :]}")
        elif person := re.match(r"some(one|body)\b", subject, re.IGNORECASE):
            subject = with_article(f"{before} person{subject[person.end() :]}")
        elif thing := re.match(r"something\b", subject, re.IGNORECASE):
            subject = f"{thing[0]} {before}{' and' * bool(subject[thing.end() :])}{subject[thing.end() :]}"
        else:
            determiner = re.match(f"({_DETERMINER} )?", subject, re.IGNORECASE)
            start = determiner.end() if determiner else 0
            subject = f"{subject[:start]}{before} {subject[start:]}"
        text = lead + subject
    return f"{text} {after}".strip() + stop


def _split(text: str, pattern: str) -> tuple[str, str]:
    match = re.search(pattern, text)
    return (text[: match.start()], text[match.start() :]) if match else (text, "")
