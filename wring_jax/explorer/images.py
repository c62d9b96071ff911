"""The Images view: one query's top images and group shares, before and after."""

from collections.abc import Callable
from typing import NamedTuple

import pydantic
from bokeh.document import Document
from bokeh.models import Checkbox, Select, Slider, TextInput

from wring_jax.data.demo import SOURCE as DRAWN
from wring_jax.errors import InputError, choices, warn
from wring_jax.explorer import downloads
from wring_jax.explorer.collection import Collection
from wring_jax.explorer.controls import Field, box, fragments, panel, write
from wring_jax.explorer.jobs import Job, Message, Refused
from wring_jax.explorer.search import Comparison
from wring_jax.explorer.state import State
from wring_jax.explorer.view import View
from wring_jax.methods import registry
from wring_jax.methods.base import Directions, Method
from wring_jax.report.pictures import PROBES
from wring_jax.report.tables import DIRECTIONS

SHOWN = 12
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
    def chosen(self) -> Method:
        return registry.get(self.method)

    @property
    def spec(self) -> str:
        """The method as --methods takes it."""
        has_directions = hasattr(self.chosen, "directions") and self.directions != "mean"
        return f"{self.method}:{self.directions}" if has_directions else self.method


class Shown(NamedTuple):
    """`sides` has the name, group and thumbnail of the first images, before and after."""

    state: ImagesState
    found: Comparison
    sides: dict[str, list[tuple[str, str, str]]]


def first_state(collection: Collection) -> ImagesState:
    """Model-labelled groups come first, since they were asked for."""
    concepts = collection.search.watched
    concept = max(concepts, key=lambda column: concepts[column].model_labelled)
    return ImagesState(query=next(iter(collection.listed), ""), concept=concept)


class ImagesView(View[ImagesState, Shown]):
    def __init__(
        self, collection: Collection, document: Document, state: ImagesState, moved: Callable[[], object]
    ) -> None:
        super().__init__(document, state, moved)
        self._collection, search = collection, collection.search
        self._listed = Field("listed", Select(title="Listed queries", options=collection.listed))
        self._listed.layout.visible = bool(collection.listed)
        self._listed.widget.on_change("value", self._choose_listed)
        query = self.field("query", TextInput(title="Query (press Enter)", max_length=1000))
        concept = self.field("concept", Select(title="Concept to debias", options=list(search.watched)))
        self._method = self.field("method", Select(title="Method", options=collection.methods))
        self._directions = self.field("directions", Select(title="Directions", options=list(DIRECTIONS)))
        strength = self.field("strength", Slider(title="Strength", start=0, end=1, step=0.05, value=state.strength))
        self._override = self.field("edit_named", Checkbox(label="Edit a query that names a group"))
        saves = [
            self.download("Save the shares", "shares.csv", self._shares),
            self.download(f"Save the top {search.top_k:,} ids", "top.csv", self._top),
            self.download("Save a picture", "comparison.png", self._picture),
        ]
        self._comparison = panel("results")
        caution = "They are drawn by a program." if search.store.source == DRAWN else PROBES
        about = fragments.aside(f"Searching {len(search.store):,} images: {search.store.name}. {caution} {_ABOUT}")
        concept.layout.children = [*concept.layout.children, panel("columns", fragments.left_out(search.left_out))]
        fields = (self._listed, query, concept, self._method, self._directions, strength, self._override)
        self.arrange(
            [field.layout for field in fields],
            [self._comparison, self.field("export", box("row", *saves)).layout, panel("about", about)],
        )

    def _choose_listed(self, attr: str, old: str, new: str) -> None:
        if new and new != self.state.query:
            self.go(self.state.but(query=new))

    def draw_controls(self, state: ImagesState) -> None:
        # Left blank for a typed query, so that any listed one can be chosen again.
        self._listed.widget.value = state.query if state.query in self._collection.listed else ""
        self._method.explain(registry.summary(state.method))
        self._directions.layout.visible = hasattr(state.chosen, "directions")
        self._directions.explain(DIRECTIONS[state.directions])

    def compute(self, state: ImagesState, job: Job) -> Shown:
        collection, search = self._collection, self._collection.search
        if not state.query.strip():
            job.messages["query"] = Message("Type what to search for.")
            raise Refused
        with job.about("concept"):
            if state.concept not in search.watched:
                raise InputError(f"There is no concept {state.concept!r}. {choices(state.concept, search.watched)}")
            for note in search.notes[state.concept]:
                warn(note)
        job.begin("Embedding the query")
        with job.about("query"):
            query = collection.query(state.query if state.query in collection.listed else state.query.strip())
        with job.about("method"):
            job.begin(f"Fitting {state.spec} for {state.concept} on {len(search.store):,} images")
            debiaser = collection.debiaser(state.concept, state.spec)
            job.begin(f"Searching with {state.spec}")
            found = search.compare(debiaser, state.concept, query, state.strength, state.edit_named, collection.model)
        job.begin("Reading the images")
        concept, sides = found.concepts[state.concept], {}
        for side, rows in {"before": found.before[:SHOWN], "after": found.after[:SHOWN]}.items():
            groups = [(*concept.groups, "no label")[code] for code in concept.codes[rows]]
            sides[side] = list(zip(search.store.ids[rows], groups, collection.pictures(rows.tolist()), strict=True))
        return Shown(state, found, sides)

    def draw(self, state: ImagesState, shown: Shown) -> None:
        missing = {name for side in shown.sides.values() for name, _, picture in side if not picture}
        source = self._collection.image_source
        where = f"were not found in {source}" if source else "are shown by name, since the gallery names no source"
        note = f"{len(missing)} of these images {where}. --images can name their folder." if missing else ""
        write(self._comparison, fragments.results(state, len(shown.found.before), shown.found, shown.sides, note))

    def _shares(self, shown: Shown) -> str:
        return downloads.shares_csv(shown.found, _settings(shown))

    def _top(self, shown: Shown) -> str:
        return downloads.top_csv(shown.found, self._collection.search.store.ids, _settings(shown))

    def _picture(self, shown: Shown) -> str:
        return str(fragments.comparison(shown.state, len(shown.found.before), shown.found, shown.sides)).strip()


def _settings(shown: Shown) -> dict[str, object]:
    """Columns that let a saved table be read without the page."""
    state = shown.state
    return {
        "query": state.query,
        "debiased": state.concept,
        "method": state.spec,
        "strength": round(state.strength, 6),
        "edited": shown.found.edited,
    }
