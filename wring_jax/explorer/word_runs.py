"""The word vectors behind the Words view, and all that is computed from a state of it."""

from contextlib import suppress
from typing import Any, NamedTuple

from wring_jax import limits, words
from wring_jax.errors import InputError, warn
from wring_jax.explorer.jobs import Job, JobFailed, shared_cache
from wring_jax.explorer.words_state import SEED_LISTS, Run, WordsState, spelling, split_pair
from wring_jax.words import Concept, Frame, Steps, WordVectors
from wring_jax.words.frames import inlp_limit_note, still
from wring_jax.words.io.vectors import as_words

_MOST_WORDS = 200


class WordResults(NamedTuple):
    """`stages` has the vectors before the run and, if it ran, after it. `neighbours` and `weat` follow them.

    `refusal` says why there are no debiased vectors to save, if there are none.
    """

    stages: tuple[WordVectors, ...]
    refusal: str
    words: dict[str, tuple[str, ...]]
    frames: tuple[Frame, ...]
    variance: dict[str, float]
    neighbours: list[Any]
    weat: list[words.Weat | None]

    @property
    def shown(self) -> list[str]:
        return [word for group in self.words.values() for word in group]


class WordRunner:
    def __init__(self, vectors: WordVectors) -> None:
        self.vectors = vectors
        # Each result holds a copy of the vocabulary.
        self._chained, self._steps = shared_cache(self._run_chain, 3), shared_cache(self._run, 3)
        self._weat = shared_cache(lambda vectors, sets: words.weat(vectors, *sets), 4)
        self._neighbours = shared_cache(lambda vectors, word: words.neighbours(vectors, [word])[word], 4)

    def results(self, state: WordsState, job: Job) -> WordResults:
        """After a mistake in a list nothing runs, and only the vectors that the run would start from are shown."""
        job.begin("Repeating the earlier runs")
        with job.report_to("chain"):
            before = self._chained(state.chain)
        job.begin(f"Running {state.method} on {len(before):,} words")
        variance: dict[str, float] = {}
        steps, refusal = None, "the method has not run. Mend the mistake that the page explains"
        with suppress(JobFailed):
            self._check(state, job)
            if state.has_seeds:
                with job.report_to("subspace" if state.uses("subspace") else "method"):
                    steps, variance = self._steps(state.chain, state.run, state.evaluation)
            refusal = "" if steps or state.chain else "no method has run. Choose an example, or type seed words"
        if steps:
            stages, shown, frames = (before, steps.vectors), steps.words, steps.frames
        else:
            known = [spelling(word, before) for word in as_words(state.evaluation) if word in before]
            known = list(dict.fromkeys(known))[:_MOST_WORDS]
            stages, shown = (before,), {"evaluation": tuple(known)} if known else {}  # type: ignore[assignment]
            frames = (still(before, known),) if known else ()
        job.begin("Measuring")
        neighbours = []
        if any(state.word in group for group in shown.values()):
            with suppress(JobFailed), job.report_to("word"):
                neighbours = [self._neighbours(stage, state.word) for stage in stages]
        return WordResults(stages, refusal, shown, frames, variance, neighbours, self._weat_tests(state, stages, job))

    def _check(self, state: WordsState, job: Job) -> None:
        """Check every list, so that each mistake is explained beside its own control."""
        for name in filter(state.uses, (*SEED_LISTS, "evaluation")):
            with suppress(JobFailed), job.report_to(name):
                self._check_list(state, name)
        if job.errors:
            raise JobFailed

    def _check_list(self, state: WordsState, name: str) -> None:
        vectors, entries = self.vectors, as_words(getattr(state, name))
        limits.check(len(entries), _MOST_WORDS, "words in one list", "Show fewer.")
        if name == "equalize" and entries:
            if any(len(pair) != 2 or "" in pair for pair in map(split_pair, entries)):
                raise InputError("A pair is two words and a colon. Write them as boy:girl, himself:herself.")
            vectors.pair_rows(map(split_pair, entries), "the pairs to equalise")
            return
        required = state.has_seeds and (name == "first" or (name == "second" and state.method == "inlp"))
        if entries or required:
            vectors.rows(entries, f"the {name} list")
        listed = {spelling(word, vectors) for word in entries}
        first = {spelling(word, vectors) for word in as_words(state.first)}
        if name == "second" and (both := sorted(listed & first)):
            raise InputError(f"Both seed lists have {', '.join(map(repr, both))}. Keep each word in one of them.")
        if name == "other" and state.has_seeds and len(listed) < 2:
            raise InputError("OSCaR finds the other concept from how its words differ. Give two words or more.")
        if name == "second" and state.run.subspace == "pca" and len(listed | first) == 1:
            raise InputError("pca finds the direction from how the seeds differ. Give two words or more.")

    def _run_chain(self, chain: tuple[Run, ...]) -> WordVectors:
        vectors = self.vectors
        for run in chain:
            concept, options = _arguments(run)
            vectors = words.debias(vectors, run.method, concept, **options)
        return vectors

    def _run(self, chain: tuple[Run, ...], run: Run, evaluation: str) -> tuple[Steps, dict[str, float]]:
        """The frames, and the variance that each direction explains if a PCA found it."""
        before, (concept, options) = self._chained(chain), _arguments(run)
        steps = words.steps(before, run.method, concept, evaluation=evaluation, **options)
        if note := inlp_limit_note(steps.edit):
            warn(note)
        concepts = {"concept": concept} | ({"other": Concept(run.other, subspace="pca")} if run.other else {})
        by_pca = {name: each for name, each in concepts.items() if "pca" in (each.subspace or "")}
        return steps, {name: float(words.subspace(before, each).explained_variance[0]) for name, each in by_pca.items()}  # type: ignore[index]

    def _weat_tests(self, state: WordsState, stages: tuple[WordVectors, ...], job: Job) -> list[words.Weat | None]:
        sets = []
        tests: list[words.Weat | None] = []
        with suppress(JobFailed):
            for letter in "xyab":
                with job.report_to(letter):
                    rows = self.vectors.rows(getattr(state, letter), f"set {letter.upper()}", drop_missing=True)
                sets.append(tuple(self.vectors.words[row] for row in rows))
            with job.report_to("test"):
                for stage in stages:
                    try:
                        tests.append(self._weat(stage, tuple(sets)))
                    except InputError as error:  # debiasing can leave it undefined, and the other column still holds
                        warn(str(error))
                        tests.append(None)
        return tests


def _arguments(run: Run) -> tuple[Concept, dict[str, Any]]:
    concept = Concept(run.first, run.second, run.subspace if run.uses("subspace") else None)
    return concept, {"other": as_words(run.other), "equalize": list(map(split_pair, as_words(run.equalize)))}
