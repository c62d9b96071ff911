"""The Words view's state, and each change that a control can make to it."""

from typing import Literal, Self

import pydantic

from wring_jax import words
from wring_jax.explorer.state import State
from wring_jax.words import WordVectors
from wring_jax.words.examples import TESTS
from wring_jax.words.io.vectors import as_words

OWN = "own"
EXAMPLES = {str(number): example for number, example in enumerate(words.EXAMPLES, 1)}
_ONLY_FOR = {"other": "oscar", "equalize": "hard"}
_SEEDS = ("first", "second", "other", "equalize")


class Run(State):
    """A method and its lists of words, as typed."""

    method: Literal[words.METHODS] = "projection"  # type: ignore[valid-type]
    subspace: Literal[words.SUBSPACES] = "two-means"  # type: ignore[valid-type]
    first: str = ""
    second: str = ""
    other: str = ""
    equalize: str = ""

    def uses(self, name: str) -> bool:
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
    example: Literal[(OWN, *EXAMPLES)] = OWN  # type: ignore[valid-type]
    evaluation: str = ""
    step: int = pydantic.Field(default=0, ge=0)
    word: str = ""
    test: Literal[(OWN, *TESTS)] = OWN  # type: ignore[valid-type]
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
            return self.but(example=OWN)
        concept = example.concept
        lists = {"first": concept.first, "second": concept.second, "other": example.other}
        typed = {name: ", ".join(listed) for name, listed in (lists | {"evaluation": example.evaluation}).items()}
        typed["equalize"] = ", ".join(map(":".join, example.equalize))
        state = self.but(method=example.method, subspace=concept.subspace, step=0, **typed)
        for word in lacking(number, vectors):
            state = state.without(word, vectors)
        test = next(name for name, test in TESTS.items() if test == example.test)
        return state.with_test(test).but(example=number, word=next(iter(as_words(state.evaluation)), ""))

    def with_test(self, name: str) -> Self:
        sets = TESTS[name]._asdict() if name in TESTS else {}
        return self.but(test=name, **{letter: ", ".join(listed) for letter, listed in sets.items()})

    def without(self, word: str, vectors: WordVectors) -> Self:
        """Take a word, and any pair that has it, out of the lists. No other is chosen, so a double click is safe."""

        def names(entry: str) -> bool:
            return entry == word or (entry in vectors and vectors.words[vectors.rows([entry])[0]] == word)

        entries = {name: as_words(getattr(self, name)) for name in (*_SEEDS, "evaluation")}
        gone = {name: {place for place, entry in enumerate(listed) if names(entry)} for name, listed in entries.items()}
        gone["equalize"] = {place for place, pair in enumerate(entries["equalize"]) if any(map(names, parts(pair)))}
        if self.uses("subspace") and self.subspace == "paired-pca":
            gone["first"] = gone["second"] = gone["first"] | gone["second"]
        kept = {name: [e for place, e in enumerate(entries[name]) if place not in gone[name]] for name in entries}
        return self.but(example=OWN, word="", **{name: ", ".join(listed) for name, listed in kept.items()})

    def chained(self) -> Self:
        """Start from this run's result. Its seeds are used up, so that it cannot run a second time."""
        return self.but(chain=(*self.chain, self.run), example=OWN, step=0, **dict.fromkeys(_SEEDS, ""))

    def started_over(self) -> Self:
        """Back to the original vectors, and to the first run if no other has been typed."""
        return self.but(chain=(), step=0, **(dict(self.chain[0]) if self.chain and not self.has_seeds else {}))


def parts(pair: str) -> tuple[str, ...]:
    return tuple(word.strip() for word in pair.split(":"))


def lacking(number: str, vectors: WordVectors) -> list[str]:
    """The words of an example that `vectors` lack."""
    if not (example := EXAMPLES.get(number)):
        return []
    lists = (*example.concept.groups, example.other, *example.equalize, example.evaluation)
    return [word for listed in lists for word in listed if word not in vectors]
