"""The gallery behind the image view, with the queries, debiasers and thumbnails that every visit shares."""

import warnings
from functools import lru_cache

import pandas as pd

from wring_jax.audit import evidence
from wring_jax.audit.debiaser import Debiaser, fit
from wring_jax.audit.search import Search
from wring_jax.data.concepts import read_concept
from wring_jax.data.images.sources import open_images, thumbnails
from wring_jax.data.store import Store
from wring_jax.embedding.inputs import as_queries, model_of
from wring_jax.encoders.checkpoint import checkpoint_at_hand
from wring_jax.errors import InputError, WringWarning, warn
from wring_jax.methods import registry
from wring_jax.report.pictures import data_address


class Collection:
    """`queries` are embedded already, so they need no model. `images` stands in for the store's source."""

    def __init__(
        self,
        gallery: Store,
        queries: Store | None = None,
        images: str | None = None,
        model: str | None = None,
        top_k: int | None = None,
    ) -> None:
        # A concept's warnings are given beside its control, when it is chosen.
        with warnings.catch_warnings(action="ignore", category=WringWarning):
            self.search, self.model = Search(gallery, top_k), model
        if not self.search.concepts:
            raise InputError(f"{gallery.labels_where} has no column of groups to debias. Give a table with --labels.")
        self.methods = [name for name in registry.names() if "classes" not in evidence.needs(registry.get(name))]
        self._vectors = {} if queries is None else dict(zip(map(str, queries.ids), queries.embeddings, strict=True))
        self.listed = list(self._vectors)
        self._pictures: dict[int, str] = {}
        self._images = None
        if source := images or gallery.source:
            try:
                self._images = open_images(source)
            except InputError as error:
                if images:
                    raise
                warn(f"The images are shown by name alone. {error} --images can name their folder.")
        # A few only, since some debiasers hold a copy of the gallery.
        self._fitted = lru_cache(maxsize=8)(self._fit)

    def query(self, text: str) -> Store:
        if not text:
            raise InputError("The query is empty. Type one.")
        if text not in self._vectors:
            self._need_model("A new query", "Choose one of the listed queries")
            self._vectors[text] = as_queries([text], self.search.store, model=self.model).embeddings[0]
        return Store([text], self._vectors[text][None], pd.DataFrame(), kind="text", name="the query")  # type: ignore[arg-type]

    def check(self, concept: str) -> None:
        """Warn of the concept's small groups and missing labels."""
        read_concept(self.search.store, concept)

    def debiaser(self, concept: str, method: str) -> Debiaser:
        chosen = registry.get(method)
        if evidence.reads_prompts(chosen) or evidence.reads_rewrites(chosen):
            self._need_model(method, "Choose another method")
        return self._fitted(concept, method)

    def pictures(self, rows: list[int]) -> list[str]:
        """Each row's thumbnail as an address, or "" where it cannot be found."""
        if self._images is not None:
            new = [row for row in dict.fromkeys(rows) if row not in self._pictures]
            jpegs = thumbnails(self.search.store, new, 112, self._images)
            self._pictures |= {row: data_address(jpeg, "jpeg") for row, jpeg in zip(new, jpegs, strict=True) if jpeg}
        return [self._pictures.get(row, "") for row in rows]

    def _fit(self, concept: str, method: str) -> Debiaser:
        with warnings.catch_warnings(action="ignore", category=WringWarning):  # `check` gives them
            return fit(self.search.store, debias=concept, method=method, top_k=self.search.top_k, model=self.model)

    def _need_model(self, what: str, remedy: str) -> None:
        """A control never starts a download."""
        if not checkpoint_at_hand(name := model_of(self.search.store, self.model)):
            raise InputError(
                f"{what} needs the model {name}, which is not on this machine. {remedy}, or start again with "
                f"--model {name} to download it."
            )
