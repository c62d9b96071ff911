"""The Words view: choose a method and its words, and watch it work. It follows VERB, by Rathore et al."""

from collections.abc import Callable
from functools import partial

from bokeh.document import Document
from bokeh.models import Select, TextInput

from wring_jax import words
from wring_jax.errors import InputError
from wring_jax.explorer import downloads, meanings
from wring_jax.explorer.controls import box, button
from wring_jax.explorer.jobs import Job
from wring_jax.explorer.measures import Measures
from wring_jax.explorer.player import Player
from wring_jax.explorer.view import View
from wring_jax.explorer.vocabulary import Outcome, Vocabulary
from wring_jax.explorer.words_state import EXAMPLES, OWN, WordsState, lacking

_LISTS = {
    "first": "First seed words (commas, then Enter)",
    "second": "Second seed words",
    "other": "The other concept's words",
    "equalize": "Pairs to equalise, as boy:girl",
    "evaluation": "Evaluation words",
}


class WordsView(View[WordsState, Outcome]):
    def __init__(
        self, vocabulary: Vocabulary, document: Document, state: WordsState, moved: Callable[[], object]
    ) -> None:
        super().__init__(document, state, moved)
        self._vocabulary, self._vectors = vocabulary, vocabulary.vectors
        titles = [(number, f"{number}. {example.title}") for number, example in EXAMPLES.items()]
        examples = Select(title="Example", options=[*titles, (OWN, "Your own words")])
        self._example = self.field("example", examples, lambda number: self.state.with_example(number, self._vectors))
        widgets = {
            "method": Select(title="Method", options=list(words.METHODS)),
            "subspace": Select(title="Subspace", options=list(words.SUBSPACES)),
            **{name: TextInput(title=title) for name, title in _LISTS.items()},
        }
        self._run = {name: self.field(name, widget, partial(self._edited, name)) for name, widget in widgets.items()}
        extend = button("Chain from this result", lambda: self.when_drawn(self._chain))
        self._chaining = self.field(
            "chain", box("row", extend, button("Start over", lambda: self.go(self.state.started_over())))
        )
        saves = [
            self.download("CSV of these words", "debiased.csv", partial(_csv, False)),
            self.download("CSV of all", "debiased.csv", partial(_csv, True)),
        ]
        fields = (self._example, *self._run.values(), self._chaining, self.field("export", box("row", *saves)))
        self._player, self._measures = Player(self), Measures(self, self._remove)
        self.arrange(
            [field.layout for field in fields], [box("wide-narrow", self._player.layout, self._measures.layout)]
        )

    def _edited(self, name: str, value: str) -> WordsState:
        return self.state.but(example=OWN, step=0 if name == "method" else self.state.step, **{name: value})

    def _remove(self) -> None:
        if self.state.word:
            self.go(self.state.without(self.state.word, self._vectors))

    def _chain(self, outcome: Outcome) -> None:
        if len(outcome.stages) == 2:
            self.go(self.state.chained())

    def draw_controls(self, state: WordsState) -> None:
        for name, field in self._run.items():
            field.layout.visible = state.uses(name)
        missing = ", ".join(lacking(state.example, self._vectors))
        self._example.explain(missing and f"Left out, since the vectors lack them: {missing}.")
        self._run["method"].explain(meanings.WORD_METHODS.get(state.method, ""))
        self._run["subspace"].explain(meanings.SUBSPACES.get(state.subspace, ""))
        chain = "".join(f", then {run.title}" for run in state.chain)
        prompt = "" if state.has_seeds else " Choose an example, or type the next concept's seeds."
        self._chaining.explain(f"Runs start from {self._vectors.name} ({len(self._vectors):,} words){chain}.{prompt}")

    def compute(self, state: WordsState, job: Job) -> Outcome:
        return self._vocabulary.outcome(state, job)

    def draw(self, state: WordsState, outcome: Outcome) -> None:
        self._player.draw(state, outcome)
        self._measures.draw(state, outcome)


def _csv(whole: bool, outcome: Outcome) -> str:
    if outcome.mistaken:
        raise InputError("Nothing was saved, since the method has not run. Mend the mistake that the page explains.")
    vectors = outcome.stages[-1]
    return downloads.vectors_csv(vectors, list(vectors.words) if whole else outcome.shown)
