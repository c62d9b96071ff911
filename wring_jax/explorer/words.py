"""The word view: choose a method and its words, and watch it work. It follows VERB, by Rathore et al."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from bokeh.layouts import column, row
from bokeh.models import Select, TextInput

from wring_jax import limits, words
from wring_jax.errors import InputError
from wring_jax.explorer.controls import Field, Refused, button
from wring_jax.explorer.export import Export
from wring_jax.explorer.measures import Measures
from wring_jax.explorer.player import Player
from wring_jax.words import Concept, Steps, WordVectors
from wring_jax.words.io.vectors import as_words

_MOST_WORDS = 200
_OWN = "Your own words"
_EXAMPLES = {f"{number}. {example.title}": example for number, example in enumerate(words.EXAMPLES, 1)}
_LISTS = {
    "first": "First seed words (commas, then Enter)",
    "second": "Second seed words",
    "other": "The other concept's words",
    "equalize": "Pairs to equalise, as boy:girl",
    "evaluation": "Evaluation words",
}
_ONLY_FOR = {"other": "oscar", "equalize": "hard"}


class WordsView:
    def __init__(self, vectors: WordVectors) -> None:
        self._original = self._base = vectors
        self._steps: Steps | None = None
        self._chain: list[str] = []
        self._last_run, self._filling = "", False
        self._example = Field(
            "example", Select(title="Example", options=[*_EXAMPLES, _OWN], value=next(iter(_EXAMPLES)))
        )
        self._method = Field("method", Select(title="Method", options=list(words.METHODS)))
        self._subspace = Field("subspace", Select(title="Subspace", options=list(words.SUBSPACES)))
        self._lists = {name: Field(name, TextInput(title=title)) for name, title in _LISTS.items()}
        self._chaining = Field(
            "chain", row(button("Chain from this result", self._extend), button("Start over", self._reset))
        )
        exports = [
            button("CSV of these words", lambda: self._save(False)),
            button("CSV of all", lambda: self._save(True)),
        ]
        self._saving, self._export = Field("export", row(*exports)), Export(exports[0])
        self._measures = Measures(self._remove)
        self._player = Player(lambda word: self._measures.word.widget.update(value=word))
        self._example.on_change(self._load_example)
        fields = [self._method, self._subspace, *self._lists.values()]
        for field in fields:
            field.on_change(self._edited)
        self._describe_base()
        self._load_example()
        sidebar = column(*(field.layout for field in (self._example, *fields, self._chaining, self._saving)))
        self.layout = row(sidebar, self._player.layout, self._measures.layout, spacing=10)

    @contextmanager
    def _quietly(self) -> Iterator[None]:
        """Set several controls, without a run after each."""
        self._filling = True
        try:
            yield
        finally:
            self._filling = False

    def _load_example(self) -> None:
        self._example.say()
        if not (example := _EXAMPLES.get(self._example.value)):
            return
        concept = example.concept
        lists = {
            "first": concept.first,
            "second": concept.second,
            "other": example.other,
            "evaluation": example.evaluation,
        }
        entries = {name: [(word,) for word in listed] for name, listed in lists.items()}
        entries["equalize"] = list(example.equalize)  # type: ignore[arg-type]
        missing = [word for listed in entries.values() for entry in listed for word in entry if word not in self._base]
        with self._quietly():
            self._method.widget.value, self._subspace.widget.value = example.method, concept.subspace
            for name, listed in entries.items():
                self._lists[name].widget.value = ", ".join(":".join(e) for e in listed if not set(e) & set(missing))
        if missing:
            self._example.say(f"Left out, since the vectors lack them: {', '.join(missing)}.")
        self._run()

    def _edited(self, keep_place: bool = False) -> None:
        if not self._filling:
            self._example.widget.value = _OWN
            self._run(keep_place)

    def _read(self, name: str) -> list[Any]:
        """A list's words or pairs, checked beside its own control."""
        field, method = self._lists[name], self._method.value
        if not field.layout.visible:
            return []
        with field.answering():
            entries: list[Any] = as_words(field.value)
            limits.check(len(entries), _MOST_WORDS, "words in one list", "Show fewer.")
            if name == "equalize":
                entries = [tuple(word.strip() for word in entry.split(":")) for entry in entries]
                if any(len(pair) != 2 for pair in entries):
                    raise InputError("A pair is two words and a colon. Write them as boy:girl, himself:herself.")
                if entries:
                    self._base.pair_rows(entries, "these pairs")
            elif entries or name in ("first", "other") or (name == "second" and method == "inlp"):
                self._base.rows(entries, "this list")
        return entries

    def _run(self, keep_place: bool = False) -> None:
        method, inlp = self._method.value, self._method.value == "inlp"
        for name, owner in _ONLY_FOR.items():
            self._lists[name].layout.visible = method == owner
        self._subspace.layout.visible = not inlp
        lists = {}
        for field in (self._method, self._subspace):
            field.say()
        for name in self._lists:
            with suppress(Refused):
                lists[name] = self._read(name)
        if len(lists) < len(self._lists):
            return
        with suppress(Refused):
            with (self._method if inlp else self._subspace).answering():
                concept = Concept(lists.pop("first"), lists.pop("second"), None if inlp else self._subspace.value)
                steps = words.steps(self._base, method, concept, **lists)
            self._steps = steps
            self._last_run = f"{method} ({' / '.join(group[0] for group in concept.groups)})"
            self._player.load(steps, keep_place)
            self._measures.load(self._base, steps)

    def _remove(self, word: str) -> None:
        """Take a word, and any pair that has it, out of the lists."""
        with self._quietly():
            for name, field in self._lists.items():
                kept = [entry for entry in as_words(field.value) if not self._names(entry, word, name == "equalize")]
                field.widget.value = ", ".join(kept)
        self._edited(keep_place=True)

    def _names(self, entry: str, word: str, paired: bool) -> bool:
        typed = [part.strip() for part in entry.split(":")] if paired else [entry]
        return any(part in self._base and self._base.words[self._base.rows([part])[0]] == word for part in typed)

    def _extend(self) -> None:
        if self._steps and self._steps.vectors is not self._base:
            self._base = self._steps.vectors
            self._chain.append(self._last_run)
            self._example.widget.value = _OWN
            self._describe_base(" Choose the next concept.")

    def _reset(self) -> None:
        self._base, self._chain = self._original, []
        self._describe_base()
        self._run()

    def _describe_base(self, prompt: str = "") -> None:
        chain = "".join(f", then {run}" for run in self._chain)
        self._chaining.say(f"Runs start from {self._original.name} ({len(self._original):,} words){chain}.{prompt}")

    def _save(self, whole: bool) -> None:
        if self._steps:
            shown = [word for group in self._steps.words.values() for word in group]
            with suppress(Refused), self._saving.answering():
                self._export.send(self._steps.vectors, list(self._steps.vectors.words) if whole else shown)
