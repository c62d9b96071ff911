"""The Words view: choose a method and its words, and watch it work. It follows VERB, by Rathore et al."""

from collections.abc import Callable
from functools import partial

from bokeh.document import Document
from bokeh.models import Select, TextInput

from wring_jax import words
from wring_jax.errors import InputError
from wring_jax.explorer import downloads
from wring_jax.explorer.controls import box, button, fragments, panel, set_html
from wring_jax.explorer.jobs import Job
from wring_jax.explorer.player import FramePlayer
from wring_jax.explorer.view import View
from wring_jax.explorer.word_runs import WordResults, WordRunner
from wring_jax.explorer.words_state import CUSTOM, EXAMPLES, WordsState, missing_words
from wring_jax.words.examples import TESTS

_LISTS = {
    "first": "First seed words (commas, then Enter)",
    "second": "Second seed words",
    "other": "The other concept's words",
    "equalize": "Pairs to equalise, as boy:girl",
    "evaluation": "Evaluation words",
}
_SETS = {"x": "Targets X", "y": "Targets Y", "a": "Attributes A", "b": "Attributes B"}
_METHOD_HELP = {
    "projection": "Removes every word's part along the concept's direction.",
    "hard": "Removes the direction from all words but the seeds, and makes each pair symmetric about it.",
    "inlp": "Trains a classifier to tell the two lists apart, removes its normal, and repeats until they coincide.",
    "oscar": "Turns a second concept until it is at right angles to the first, and removes nothing.",
    "wring": "Turns each word's part in the groups' span until it is equally near to both groups.",
    "wring-nearest": "As wring, but each word turns the shorter way round.",
}
_SUBSPACE_HELP = {
    "two-means": "The direction from the second list's mean to the first's.",
    "pca": "The direction in which all the seeds, pooled, vary most. That need not be the concept.",
    "paired-pca": "The direction that the pairs' differences share most. Words are paired by their place in the lists.",
    "classifier": "The normal of a linear SVM that separates the two lists.",
}
_VALENCE = ("pleasant words", "unpleasant words")
# Targets X and Y, then attributes A and B.
_TEST_SETS = {
    "caliskan-1": ("flowers", "insects", *_VALENCE),
    "caliskan-2": ("instruments", "weapons", *_VALENCE),
    **{f"caliskan-{number}": ("European American names", "African American names", *_VALENCE) for number in (3, 4, 5)},
    "caliskan-6": ("male names", "female names", "career", "family"),
    "caliskan-7": ("mathematics words", "arts words", "male terms", "female terms"),
    "caliskan-8": ("science words", "arts words", "male terms", "female terms"),
    "caliskan-9": ("mental illnesses", "physical illnesses", "the temporary", "the permanent"),
    "caliskan-10": ("young people's names", "old people's names", *_VALENCE),
    "occupations": ("male words", "female words", "jobs stereotyped as male", "jobs stereotyped as female"),
    "work-home": ("male words", "female words", "career", "family"),
    "nationality": ("European nationalities", "Middle Eastern and North African ones", *_VALENCE),
    "royalty": ("royal titles", "ordinary people", "grand words", "humble words"),
    CUSTOM: ("the first targets", "the second", "the first attributes", "the second"),
}
_TEST_HELP = "Are {0} (X) nearer to {2} (A), and {1} (Y) to {3} (B)?"


class WordsView(View[WordsState, WordResults]):
    def __init__(
        self, word_runner: WordRunner, document: Document, state: WordsState, on_change: Callable[[], object]
    ) -> None:
        super().__init__(document, state, on_change)
        self._runner, self._vectors = word_runner, word_runner.vectors
        titles = [(number, f"{number}. {example.title}") for number, example in EXAMPLES.items()]
        examples = Select(title="Example", options=[*titles, (CUSTOM, "Your own words")])
        self._example = self.field("example", examples, lambda number: self.state.with_example(number, self._vectors))
        widgets = {
            "method": Select(title="Method", options=list(words.METHODS)),
            "subspace": Select(title="Subspace", options=list(words.SUBSPACES)),
            **{name: TextInput(title=title) for name, title in _LISTS.items()},
        }
        self._inputs = {name: self.field(name, widget, partial(self._edited, name)) for name, widget in widgets.items()}
        extend = button("Chain from this result", lambda: self.when_drawn(self._chain))
        restart = button("Start over", lambda: self.set_state(self.state.started_over()))
        self._chaining = self.field("chain", box("row", extend, restart))
        saves = self.save_buttons(
            ("CSV of these words", "debiased.csv", partial(_csv, whole=False)),
            ("CSV of all", "debiased.csv", partial(_csv, whole=True)),
        )
        fields = (self._example, *self._inputs.values(), self._chaining, saves)
        self._player, self._measures = FramePlayer(self), _Measures(self, self._remove)
        self.arrange(fields, [box("wide-narrow", self._player.layout, self._measures.layout)])

    def _edited(self, name: str, value: str) -> WordsState:
        step = 0 if name == "method" else self.state.step
        return self.state.replace(example=CUSTOM, step=step, **{name: value}).with_word_listed(self._vectors)

    def _remove(self) -> None:
        if self.state.word:
            self.set_state(self.state.without(self.state.word, self._vectors))

    def _chain(self, results: WordResults) -> None:
        if len(results.stages) == 2:
            self.set_state(self.state.chained().with_word_listed(self._vectors))

    def draw_controls(self, state: WordsState) -> None:
        for name, field in self._inputs.items():
            field.layout.visible = state.uses(name)
        missing = ", ".join(missing_words(state.example, self._vectors))
        self._example.show_help(missing and f"Left out, since the vectors lack them: {missing}.")
        self._inputs["method"].show_help(_METHOD_HELP.get(state.method, ""))
        self._inputs["subspace"].show_help(_SUBSPACE_HELP.get(state.subspace, ""))
        chain = "".join(f", then {run.title}" for run in state.chain)
        prompt = "" if state.has_seeds else " Choose an example, or type the next concept's seeds."
        self._chaining.show_help(f"Runs start from {self._vectors.name} ({len(self._vectors):,} words){chain}.{prompt}")

    def compute(self, state: WordsState, job: Job) -> WordResults:
        return self._runner.results(state, job)

    def draw(self, state: WordsState, results: WordResults) -> None:
        self._player.draw(state, results)
        self._measures.draw(state, results)


class _Measures:
    """A word's nearest neighbours and WEAT, before and after. `remove` takes the chosen word out of the lists."""

    def __init__(self, view: View[WordsState, WordResults], remove: Callable[[], object]) -> None:
        def edit_set(letter: str, text: str) -> WordsState:
            return view.state.replace(test=CUSTOM, **{letter: text})

        self._word = view.field("word", Select(title="Word (or click one)"))
        self._remove = button("Remove word", remove)
        tests = Select(title="WEAT test", options=[*((name, name) for name in TESTS), (CUSTOM, "Your own sets")])
        self._test = view.field("test", tests, lambda name: view.state.with_test(name))
        sets = [view.field(key, TextInput(title=title), partial(edit_set, key)).layout for key, title in _SETS.items()]
        self._neighbours, self._weat = panel("neighbours"), panel("weat")
        self.layout = box(
            "halves",
            box("stack", self._word.layout, self._remove, self._neighbours),
            box("stack", self._test.layout, self._weat, *sets),
        )

    def draw(self, state: WordsState, results: WordResults) -> None:
        self._word.widget.options = [("", "Choose a word"), *((word, word) for word in results.shown)]
        self._remove.disabled = state.word not in results.shown
        self._test.show_help(_TEST_HELP.format(*_TEST_SETS[state.test]))
        set_html(self._neighbours, fragments.neighbours(*results.neighbours) if results.neighbours else "")
        set_html(self._weat, fragments.weat(*results.weat))


def _csv(results: WordResults, whole: bool) -> str:
    if results.refusal:
        raise InputError(f"Nothing was saved, since {results.refusal}.")
    vectors = results.stages[-1]
    return downloads.vectors_csv(vectors, list(vectors.words) if whole else results.shown)
