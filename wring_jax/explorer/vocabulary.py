"""The word vectors behind the Words view, and all that is computed from a state of it."""

from contextlib import suppress
from typing import Any, NamedTuple

from wring_jax import limits, words
from wring_jax.errors import InputError, warn
from wring_jax.explorer.jobs import Job, Refused, remembered
from wring_jax.explorer.words_state import Run, WordsState, parts
from wring_jax.words import Concept, Frame, Steps, WordVectors
from wring_jax.words.frames import still
from wring_jax.words.io.vectors import as_words

_MOST_WORDS = 200
_LISTS = ("first", "second", "other", "equalize")


class Outcome(NamedTuple):
    """`stages` has the vectors before the run and, if it ran, after it. `neighbours` and `weat` follow them."""

    stages: tuple[WordVectors, ...]
    mistaken: bool
    words: dict[str, tuple[str, ...]]
    frames: tuple[Frame, ...]
    variance: dict[str, float]
    neighbours: list[Any]
    weat: list[words.Weat | None]

    @property
    def shown(self) -> list[str]:
        return [word for group in self.words.values() for word in group]


class Vocabulary:
    def __init__(self, vectors: WordVectors) -> None:
        self.vectors = vectors
        # Each result holds a copy of the vocabulary.
        self._after, self._steps = remembered(self._chain, 3), remembered(self._run, 3)
        self._weat = remembered(lambda vectors, sets: words.weat(vectors, *sets), 4)
        self._neighbours = remembered(lambda vectors, word: words.neighbours(vectors, [word])[word], 4)

    def outcome(self, state: WordsState, job: Job) -> Outcome:
        """After a mistake in a list nothing runs, and only the vectors that the run would start from are shown."""
        job.begin("Repeating the earlier runs")
        with job.about("chain"):
            before = self._after(state.chain)
        job.begin(f"Running {state.method} on {len(before):,} words")
        variance: dict[str, float] = {}
        steps, mistaken = None, True
        with suppress(Refused):
            self._check(state, job)
            if state.has_seeds:
                with job.about("subspace" if state.uses("subspace") else "method"):
                    steps, variance = self._steps(state.chain, state.run, state.evaluation)
            mistaken = False
        if steps:
            stages, shown, frames = (before, steps.vectors), steps.words, steps.frames
        else:
            known = [before.words[before.rows([word])[0]] for word in as_words(state.evaluation) if word in before]
            known = list(dict.fromkeys(known))[:_MOST_WORDS]
            stages, shown = (before,), {"evaluation": tuple(known)} if known else {}  # type: ignore[assignment]
            frames = (still(before, known),) if known else ()
        job.begin("Measuring")
        neighbours = []
        if any(state.word in group for group in shown.values()):
            with suppress(Refused), job.about("word"):
                neighbours = [self._neighbours(stage, state.word) for stage in stages]
        return Outcome(stages, mistaken, shown, frames, variance, neighbours, self._tests(state, stages, job))

    def _check(self, state: WordsState, job: Job) -> None:
        """Check every list, so that each mistake is explained beside its own control."""
        refused = False
        for name in filter(state.uses, (*_LISTS, "evaluation")):
            try:
                with job.about(name):
                    self._check_list(state, name)
            except Refused:
                refused = True
        if refused:
            raise Refused

    def _check_list(self, state: WordsState, name: str) -> None:
        vectors, entries = self.vectors, as_words(getattr(state, name))
        limits.check(len(entries), _MOST_WORDS, "words in one list", "Show fewer.")
        needed = name in ("first", "other") or (name == "second" and state.method == "inlp")
        if name == "equalize" and entries:
            if any(len(parts(entry)) != 2 for entry in entries):
                raise InputError("A pair is two words and a colon. Write them as boy:girl, himself:herself.")
            vectors.pair_rows(map(parts, entries), "the pairs to equalise")
        elif entries or (needed and state.has_seeds):
            rows = vectors.rows(entries, f"the {name} list")
            first = {vectors.rows([word])[0] for word in as_words(state.first) if word in vectors}
            if name == "second" and (both := [repr(vectors.words[row]) for row in rows if row in first]):
                raise InputError(f"Both seed lists have {', '.join(both)}. Keep each word in one of them.")

    def _chain(self, chain: tuple[Run, ...]) -> WordVectors:
        vectors = self.vectors
        for run in chain:
            concept, options = _arguments(run)
            vectors = words.debias(vectors, run.method, concept, **options)
        return vectors

    def _run(self, chain: tuple[Run, ...], run: Run, evaluation: str) -> tuple[Steps, dict[str, float]]:
        """The frames, and the variance that each direction explains if a PCA found it."""
        if run in chain:
            raise InputError(f"These vectors are already debiased by {run.title}. Choose other seeds, or start over.")
        before, (concept, options) = self._after(chain), _arguments(run)
        steps = words.steps(before, run.method, concept, evaluation=evaluation, **options)
        concepts = {"concept": concept} | ({"other": Concept(run.other, subspace="pca")} if run.other else {})
        by_pca = {name: each for name, each in concepts.items() if "pca" in (each.subspace or "")}
        return steps, {name: float(words.subspace(before, each).explained_variance[0]) for name, each in by_pca.items()}  # type: ignore[index]

    def _tests(self, state: WordsState, stages: tuple[WordVectors, ...], job: Job) -> list[words.Weat | None]:
        sets = []
        tests: list[words.Weat | None] = []
        with suppress(Refused):
            for letter in "xyab":
                with job.about(letter):
                    rows = self.vectors.rows(getattr(state, letter), f"set {letter.upper()}", drop_missing=True)
                sets.append(tuple(self.vectors.words[row] for row in rows))
            with job.about("test"):
                for stage in stages:
                    try:
                        tests.append(self._weat(stage, tuple(sets)))
                    except InputError as error:  # debiasing can leave it undefined, and the other column still holds
                        warn(str(error))
                        tests.append(None)
        return tests


def _arguments(run: Run) -> tuple[Concept, dict[str, Any]]:
    concept = Concept(run.first, run.second, run.subspace if run.uses("subspace") else None)
    return concept, {"other": as_words(run.other), "equalize": list(map(parts, as_words(run.equalize)))}
