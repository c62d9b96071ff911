"""The Images view: one query's top images and group shares, before and after."""

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pandas as pd
import pydantic
from bokeh.document import Document
from bokeh.models import Checkbox, Select, Slider, TextInput

from wring_jax.data.demo import SOURCE as DRAWN
from wring_jax.errors import InputError, choices, warn
from wring_jax.explorer import downloads
from wring_jax.explorer.collection import Collection
from wring_jax.explorer.controls import Field, fragments, panel, set_html
from wring_jax.explorer.jobs import Job, JobFailed, Message
from wring_jax.explorer.search import Comparison
from wring_jax.explorer.view import State, View
from wring_jax.methods import registry
from wring_jax.methods.base import Directions, Method
from wring_jax.report.pictures import PROBES, why_not_shown
from wring_jax.report.tables import DIRECTIONS
from wring_jax.report.wording import with_flags

SHOWN = 12
_EDIT_NAMED = "Edit a query that names a group"
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_ABOUT = (
    "A gap is the most that a group's share of the results differs from its share of the gallery. The method is fitted "
    "on the very images that it searches here, which flatters it: wring audit holds labels out and gives intervals."
)


class ImagesState(State):
    always_in_address = ("query", "concept", "method")

    query: str = pydantic.Field(default="", max_length=1000)
    concept: str = ""
    method: str = "wring"
    directions: Directions = "mean"
    strength: float = pydantic.Field(default=1, ge=0, le=1)
    edit_named: bool = False

    @pydantic.field_validator("method")
    @classmethod
    def _registered(cls, name: str) -> str:
        if name not in registry.names():
            raise ValueError(name)
        return name

    @property
    def method_object(self) -> Method:
        return registry.get(self.method)

    @property
    def spec(self) -> str:
        """The method as --methods takes it."""
        has_directions = hasattr(self.method_object, "directions") and self.directions != "mean"
        return f"{self.method}:{self.directions}" if has_directions else self.method


class ImageResults(NamedTuple):
    """`sides` has the name, group and thumbnail of the first images, before and after."""

    state: ImagesState
    comparison: Comparison
    sides: dict[str, list[tuple[str, str, str]]]


def initial_state(collection: Collection) -> ImagesState:
    """The first listed query. A model-labelled concept is preferred, since the user asked for it."""
    concepts = collection.search.debiased
    concept = max(concepts, key=lambda column: concepts[column].model_labelled)
    return ImagesState(query=next(iter(collection.listed), ""), concept=concept)


class ImagesView(View[ImagesState, ImageResults]):
    def __init__(
        self,
        collection: Collection,
        settings: dict[str, str],
        document: Document,
        state: ImagesState,
        on_change: Callable[[], object],
    ) -> None:
        super().__init__(document, state, on_change)
        self._collection, self._settings, search = collection, settings, collection.search
        self._listed = Field("listed", Select(title="Listed queries", options=collection.listed))
        self._listed.layout.visible = bool(collection.listed)
        self._listed.widget.on_change("value", self._choose_listed)
        query = self.field("query", TextInput(title="Query (press Enter)", max_length=1000))
        concept = self.field("concept", Select(title="Concept to debias", options=list(search.debiased)))
        self._method = self.field("method", Select(title="Method", options=collection.methods))
        self._directions = self.field("directions", Select(title="Directions", options=list(DIRECTIONS)))
        strength = self.field("strength", Slider(title="Strength", start=0, end=1, step=0.05, value=state.strength))
        edit_named = self.field("edit_named", Checkbox(label=_EDIT_NAMED))
        top_table = partial(downloads.top_table, ids=search.store.ids)
        saves = self.save_buttons(
            ("Save the shares", "shares.csv", partial(self._table_csv, downloads.shares_table)),
            (f"Save the top {search.top_k:,} ids", "top.csv", partial(self._table_csv, top_table)),
            ("Save a picture", "comparison.png", self._picture_svg),
        )
        self._comparison = panel("results")
        caution = "They are drawn by a program." if search.store.source == DRAWN else PROBES
        about = fragments.aside(f"Searching {len(search.store):,} images: {search.store.name}. {caution} {_ABOUT}")
        concept.layout.children = [*concept.layout.children, panel("columns", fragments.left_out(search.left_out))]
        fields = (self._listed, query, concept, self._method, self._directions, strength, edit_named)
        self.arrange(fields, [self._comparison, saves.layout, panel("about", about)])

    def _choose_listed(self, attr: str, old: str, new: str) -> None:
        if new and new != self.state.query:
            self.set_state(self.state.replace(query=new))

    def draw_controls(self, state: ImagesState) -> None:
        # Left blank for a typed query, so that any listed one can be chosen again.
        self._listed.widget.value = state.query if state.query in self._collection.listed else ""
        self._method.show_help(registry.summary(state.method))
        self._directions.layout.visible = hasattr(state.method_object, "directions")
        self._directions.show_help(DIRECTIONS[state.directions])

    def compute(self, state: ImagesState, job: Job) -> ImageResults:
        collection, search, model = self._collection, self._collection.search, self._collection.model
        if not state.query.strip():
            job.messages["query"] = Message("Type what to search for.")
            raise JobFailed
        with job.report_to("concept"):
            if state.concept not in search.debiased:
                raise InputError(f"There is no concept {state.concept!r}. {choices(state.concept, search.debiased)}")
            for note in search.notes[state.concept]:
                warn(note)
        job.begin("Embedding the query")
        with job.report_to("query"):
            query = collection.query(state.query if state.query in collection.listed else state.query.strip())
        with job.report_to("method"):
            job.begin(f"Fitting {state.spec} for {state.concept} on {len(search.store):,} images")
            debiaser = collection.debiaser(state.concept, state.spec)
            job.begin(f"Searching with {state.spec}")
            comparison = search.compare(debiaser, state.concept, query, state.strength, state.edit_named, model)
        job.begin("Reading the images")
        concept, sides = search.unpooled[state.concept], {}
        for side, rows in {"before": comparison.before[:SHOWN], "after": comparison.after[:SHOWN]}.items():
            groups = [(*concept.groups, "no label")[code] for code in concept.codes[rows]]
            sides[side] = list(zip(search.store.ids[rows], groups, collection.pictures(rows.tolist()), strict=True))
        return ImageResults(state, comparison, sides)

    def draw(self, state: ImagesState, results: ImageResults) -> None:
        missing = {name for side in results.sides.values() for name, _, picture in side if not picture}
        cause = why_not_shown(self._collection.search.store, self._collection.image_source) if missing else ""
        note = cause and f"{len(missing)} of these images {with_flags(cause)}"
        set_html(self._comparison, fragments.results(*results, note, _EDIT_NAMED))

    def _picture_svg(self, results: ImageResults) -> str:
        return _NOT_XML.sub("\ufffd", fragments.picture(*results, self._settings).strip())

    def _table_csv(self, make_table: Callable[[Comparison], pd.DataFrame], results: ImageResults) -> str:
        """A table, with columns that let it be read without the page."""
        state, comparison, _ = results
        table = make_table(comparison).assign(query=state.query, debiased=state.concept, method=state.spec)
        table = table.assign(strength=round(state.strength, 6), edited=comparison.edited)
        return downloads.csv_text(table.assign(**self._settings))
