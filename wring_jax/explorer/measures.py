"""Beside the frames: a word's nearest neighbours and WEAT, before and after."""

from collections.abc import Callable
from contextlib import suppress

from bokeh.layouts import column, row
from bokeh.models import Select, TextInput

from wring_jax import words
from wring_jax.errors import InputError, warn
from wring_jax.explorer.controls import SIDEBAR, Field, Refused, button, fragments, panel
from wring_jax.words import Steps, WordVectors

_SETS = ("Targets X", "Targets Y", "Attributes A", "Attributes B")


class Measures:
    """`remove` hears of a word that is to go."""

    def __init__(self, remove: Callable[[str], object]) -> None:
        self._vectors: tuple[WordVectors, WordVectors] | None = None
        self._filling = False
        self.word = Field("word", Select(title="Word (or click one)"), 170)
        self._test = Field("test", Select(title="WEAT test", options=list(words.WEAT_TESTS), value="occupations"))
        self._sets = [Field(title[-1].lower(), TextInput(title=title), 140) for title in _SETS]
        self._neighbours, self._weat = panel("neighbours", SIDEBAR), panel("weat", SIDEBAR)
        self._fill_sets()
        self.word.on_change(self._show_neighbours)
        self._test.on_change(self._fill_sets)
        for field in self._sets:
            field.on_change(self._show_weat)
        removal = button("Remove word", lambda: remove(self.word.value), margin=(28, 5, 0, 5))
        sets = [row(*(field.layout for field in self._sets[start : start + 2])) for start in (0, 2)]
        self.layout = column(row(self.word.layout, removal), self._neighbours, self._test.layout, self._weat, *sets)

    def load(self, before: WordVectors, steps: Steps) -> None:
        self._vectors = None
        shown = [word for group in reversed(steps.words.values()) for word in group]
        self.word.widget.update(options=shown, value=self.word.value if self.word.value in shown else shown[0])
        self._vectors = before, steps.vectors
        self._show_neighbours()
        self._show_weat()

    def _show_neighbours(self) -> None:
        if self._vectors:
            self._neighbours.text = ""
            with suppress(Refused), self.word.answering():
                found = [words.neighbours(vectors, [self.word.value])[self.word.value] for vectors in self._vectors]
                self._neighbours.text = str(fragments.neighbours(*found))

    def _fill_sets(self) -> None:
        self._filling = True
        for field, listed in zip(self._sets, words.WEAT_TESTS[self._test.value], strict=True):
            field.widget.value = ", ".join(listed)
        self._filling = False
        self._show_weat()

    def _show_weat(self) -> None:
        if self._filling or not self._vectors:
            return
        tests, sets = [None, None], []
        with suppress(Refused):
            for field in self._sets:
                with field.answering():
                    rows = self._vectors[0].rows(field.value, "this list", drop_missing=True)
                sets.append([self._vectors[0].words[row] for row in rows])
            with self._test.answering():
                tests = [_weat(vectors, sets) for vectors in self._vectors]  # type: ignore[misc]
        self._weat.text = str(fragments.weat(*tests))


def _weat(vectors: WordVectors, sets: list[list[str]]) -> words.Weat | None:
    """Debiasing can leave the test undefined, and the other column is still worth showing."""
    try:
        return words.weat(vectors, *sets)
    except InputError as error:
        warn(str(error))
        return None
