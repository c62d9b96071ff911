"""Beside the frames: a word's nearest neighbours and WEAT, before and after."""

from collections.abc import Callable
from functools import partial

from bokeh.models import Select, TextInput

from wring_jax.explorer import meanings
from wring_jax.explorer.controls import box, button, fragments, panel, write
from wring_jax.explorer.view import View
from wring_jax.explorer.vocabulary import Outcome
from wring_jax.explorer.words_state import OWN, WordsState
from wring_jax.words.examples import TESTS

_SETS = {"x": "Targets X", "y": "Targets Y", "a": "Attributes A", "b": "Attributes B"}


class Measures:
    """`remove` takes the chosen word out of the lists."""

    def __init__(self, view: View[WordsState, Outcome], remove: Callable[[], object]) -> None:
        def edit_set(letter: str, text: str) -> WordsState:
            return view.state.but(test=OWN, **{letter: text})

        self._word = view.field("word", Select(title="Word (or click one)"))
        self._remove = button("Remove word", remove)
        tests = Select(title="WEAT test", options=[*((name, name) for name in TESTS), (OWN, "Your own sets")])
        self._test = view.field("test", tests, lambda name: view.state.with_test(name))
        sets = [view.field(key, TextInput(title=title), partial(edit_set, key)).layout for key, title in _SETS.items()]
        self._neighbours, self._weat = panel("neighbours"), panel("weat")
        self.layout = box(
            "halves",
            box("stack", self._word.layout, self._remove, self._neighbours),
            box("stack", self._test.layout, self._weat, *sets),
        )

    def draw(self, state: WordsState, outcome: Outcome) -> None:
        self._word.widget.options = [("", "Choose a word"), *((word, word) for word in outcome.shown)]
        self._remove.disabled = state.word not in outcome.shown
        self._test.explain(meanings.TESTS.get(state.test, "Are the words X nearer to A, and Y to B?"))
        write(self._neighbours, fragments.neighbours(*[*outcome.neighbours, []][:2]) if outcome.neighbours else "")
        write(self._weat, fragments.weat(*[*outcome.weat, None, None][:2]))
