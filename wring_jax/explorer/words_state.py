"""The Words view's state, and each change that a control can make to it."""

import re
from typing import Literal, Self

import pydantic

from wring_jax import words
from wring_jax.explorer.view import State
from wring_jax.words import WordVectors
from wring_jax.words.examples import TESTS
from wring_jax.words.io.vectors import as_words

CUSTOM = "own"
EXAMPLES = {str(number): example for number, example in enumerate(words.EXAMPLES, 1)}
_ONLY_FOR = {"other": "oscar", "equalize": "hard"}
SEED_LISTS = ("first", "second", "other", "equalize")


class Run(State):
    """A method and its lists of words."""

    method: Literal[words.METHODS] = "projection"  # type: ignore[valid-type]
    subspace: Literal[words.SUBSPACES] = "two-means"  # type: ignore[valid-type]
    first: str = ""
    second: str = ""
    other: str = ""
    equalize: str = ""

    @pydantic.field_validator(*SEED_LISTS)
    @classmethod
    def _tidy(cls, text: str) -> str:
        """Space every list alike, so that two spellings of one run are equal."""
        return ", ".join(re.sub(r"\s*:\s*", ":", entry) for entry in as_words(text))

    def uses(self, name: str) -> bool:
        """Whether the method reads this field."""
        return self.method != "inlp" if name == "subspace" else self.method == _ONLY_FOR.get(name, self.method)

    @property
    def has_seeds(self) -> bool:
        return bool(as_words(self.first) or as_words(self.second))

    @property
    def title(self) -> str:
        return f"{self.method} ({' / '.join(seeds[0] for seeds in map(as_words, (self.first, self.second)) if seeds)})"


class WordsState(Run):
    """The run on show starts from the result of the runs in `chain`. x, y, a and b are WEAT's sets."""

    chain: tuple[Run, ...] = ()
    example: Literal[(CUSTOM, *EXAMPLES)] = CUSTOM  # type: ignore[valid-type]
    evaluation: str = ""
    step: int = pydantic.Field(default=0, ge=0)
    word: str = ""
    test: Literal[(CUSTOM, *TESTS)] = CUSTOM  # type: ignore[valid-type]
    x: str = ""
    y: str = ""
    a: str = ""
    b: str = ""
    labels: bool = True
    directions: bool = True
    evaluated: bool = True

    @property
    def run(self) -> Run:
        return Run(**{name: getattr(self, name) for name in Run.model_fields if self.uses(name)})

    def with_example(self, number: str, vectors: WordVectors) -> Self:
        """An example's method, lists and test, less the words that `vectors` lack."""
        if not (example := EXAMPLES.get(number)):
            return self.replace(example=CUSTOM)
        concept = example.concept
        lists = {"first": concept.first, "second": concept.second, "other": example.other}
        typed = {name: ", ".join(listed) for name, listed in (lists | {"evaluation": example.evaluation}).items()}
        typed["equalize"] = ", ".join(map(":".join, example.equalize))
        state = self.replace(method=example.method, subspace=concept.subspace, step=0, **typed)
        for word in missing_words(number, vectors):
            state = state.without(word, vectors)
        test = next(name for name, test in TESTS.items() if test == example.test)
        return state.with_test(test).replace(example=number, word="").with_word_listed(vectors)

    def with_test(self, name: str) -> Self:
        sets = TESTS[name]._asdict() if name in TESTS else {}
        return self.replace(test=name, **{letter: ", ".join(listed) for letter, listed in sets.items()})

    def with_word_listed(self, vectors: WordVectors) -> Self:
        """Keep the chosen word if a list still has it. Otherwise choose the first evaluation word or seed."""
        entries = as_words(",".join(getattr(self, name) for name in ("evaluation", *SEED_LISTS) if self.uses(name)))
        listed = [spelling(word, vectors) for entry in entries for word in split_pair(entry)]
        return self if self.word in listed else self.replace(word=next(iter(listed), ""))

    def without(self, word: str, vectors: WordVectors) -> Self:
        """Take a word, and any pair that has it, out of the lists. No other is chosen, so a double click is safe."""

        def has_word(entry: str) -> bool:
            return any(word in (part, spelling(part, vectors)) for part in (entry, *split_pair(entry)))

        entries = {name: as_words(getattr(self, name)) for name in (*SEED_LISTS, "evaluation")}
        removed = {name: {at for at, entry in enumerate(entries[name]) if has_word(entry)} for name in entries}
        if self.uses("subspace") and self.subspace == "paired-pca":
            removed["first"] = removed["second"] = removed["first"] | removed["second"]
        kept = {name: [entry for at, entry in enumerate(entries[name]) if at not in removed[name]] for name in entries}
        return self.replace(example=CUSTOM, word="", **{name: ", ".join(listed) for name, listed in kept.items()})

    def chained(self) -> Self:
        """Start from this run's result. Its seeds are used up, so that it cannot run a second time."""
        return self.replace(chain=(*self.chain, self.run), example=CUSTOM, step=0, **dict.fromkeys(SEED_LISTS, ""))

    def started_over(self) -> Self:
        """Back to the original vectors, and to the first run if no other has been typed."""
        return self.replace(chain=(), step=0, **(dict(self.chain[0]) if self.chain and not self.has_seeds else {}))


def spelling(word: str, vectors: WordVectors) -> str:
    """A word as the vectors spell it, since look-up may ignore case."""
    return vectors.words[vectors.rows([word])[0]] if word in vectors else word


def split_pair(pair: str) -> tuple[str, ...]:
    return tuple(word.strip() for word in pair.split(":"))


def missing_words(number: str, vectors: WordVectors) -> list[str]:
    """The words of an example that `vectors` lack."""
    if not (example := EXAMPLES.get(number)):
        return []
    lists = (*example.concept.groups, example.other, *example.equalize, example.evaluation)
    return [word for listed in lists for word in listed if word not in vectors]
