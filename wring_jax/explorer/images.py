"""The image view: one query's top images and group shares, before and after."""

from contextlib import suppress

from bokeh.layouts import column, row
from bokeh.models import Select, Slider, TextInput

from wring_jax.audit.search import Comparison
from wring_jax.data.demo import SOURCE as DRAWN
from wring_jax.errors import warn
from wring_jax.explorer.collection import Collection
from wring_jax.explorer.controls import SIDEBAR, Field, Refused, fragments, panel

SHOWN = 12
_ABOUT = (
    "A gap is the most that a group's share of the results differs from its share of the gallery. The method is fitted "
    "on the very images that it searches here, which flatters it: wring audit holds labels out and gives intervals."
)


class ImagesView:
    def __init__(self, collection: Collection) -> None:
        self._collection, store = collection, collection.search.store
        concepts, first = list(collection.search.concepts), next(iter(collection.listed), "")
        self._listed = Field("listed", Select(title="Listed queries", options=collection.listed, value=first))
        self._query = Field("query", TextInput(title="Query (press Enter)", value=first, max_length=1000))
        self._concept = Field("concept", Select(title="Concept to debias", options=concepts, value=concepts[0]))
        self._method = Field("method", Select(title="Method", options=collection.methods, value="wring"))
        self._strength = Field("strength", Slider(title="Strength", start=0, end=1, step=0.05, value=1))
        self._status, self._results = panel("status", SIDEBAR), panel("results", 930)
        self._listed.layout.visible = bool(first)
        self._listed.on_change(lambda: self._query.widget.update(value=self._listed.value or self._query.value))
        for field in (self._query, self._concept, self._method):
            field.on_change(self._update_soon)
        self._strength.on_change(self._update, "value_throttled")
        if first:
            self._update()
        else:
            self._query.say("Type what to search for.")

        drawn = " They are drawn by a program." * (store.source == DRAWN)
        about = fragments.message(f"Searching {len(store):,} images: {store.name}.{drawn} {_ABOUT}")
        fields = (self._listed, self._query, self._concept, self._method, self._strength)
        sidebar = column(*(field.layout for field in fields), panel("about", SIDEBAR, about), self._status)
        self.layout = row(sidebar, self._results, spacing=15)

    def _update_soon(self) -> None:
        """Let the browser hear that work has begun, since a new query or method can take seconds."""
        self._status.text = str(fragments.message("Working…"))
        self.layout.document.add_next_tick_callback(self._update)

    def _update(self) -> None:
        collection, text = self._collection, self._query.value.strip()
        # Left blank for a typed query, so that any listed one can be chosen again.
        self._listed.widget.value = self._query.value if self._query.value in collection.listed else ""
        with suppress(Refused):
            with self._query.answering():
                query = collection.query(text)
            with self._concept.answering():
                collection.check(self._concept.value)
            with self._method.answering():
                debiaser = collection.debiaser(self._concept.value, self._method.value)
                found = collection.search.compare(debiaser, query, self._strength.value, collection.model)
                if found.note:
                    warn(f"This query: {found.note}.")
            self._show(text, found)
        self._status.text = ""

    def _show(self, text: str, found: Comparison) -> None:
        search = self._collection.search
        concept, sides = search.concepts[self._concept.value], {}
        for side, rows in {"before": found.before[:SHOWN], "after": found.after[:SHOWN]}.items():
            groups = [(*concept.groups, "no label")[code] for code in concept.codes[rows]]
            sides[side] = zip(search.store.ids[rows], groups, self._collection.pictures(rows.tolist()), strict=True)
        settings = (text, concept.name, self._method.value, self._strength.value, search.top_k)
        self._results.text = str(fragments.results(*settings, found, sides))
