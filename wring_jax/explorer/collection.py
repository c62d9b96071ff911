"""The gallery behind the Images view, with the queries, debiasers and thumbnails that every tab shares."""

from pathlib import Path

import numpy as np
import pandas as pd

from wring_jax.data.images.pictures import open_pictures, thumbnails
from wring_jax.data.store import Store
from wring_jax.deploy.debiaser import Debiaser
from wring_jax.deploy.fitting import fit
from wring_jax.embedding.inputs import as_queries, model_of
from wring_jax.encoders.checkpoint import checkpoint_at_hand
from wring_jax.errors import InputError, file_name, warn
from wring_jax.explorer.jobs import shared_cache
from wring_jax.explorer.search import Search
from wring_jax.methods import registry
from wring_jax.methods.base import Method
from wring_jax.methods.survey import TEXT, Shapes, survey
from wring_jax.report.pictures import data_address, why_not_shown


def _works_on_queries(method: Method) -> bool:
    """False for a method whose edit of the images cannot be moved to the query."""
    return not method.edits_images or type(method).as_query is not Method.as_query


class Collection:
    """`queries` are embedded already, so they need no model. `images` replaces the source that the store names."""

    def __init__(
        self,
        search: Search,
        queries: Store | None = None,
        images: str | None = None,
        model: str | None = None,
        prompts: Path | None = None,
    ) -> None:
        self.search, self.model, self._prompts, gallery = search, model, prompts, search.store
        if not search.debiased:
            raise InputError(
                f"{gallery.labels_where} has no column of groups to debias. "
                + "".join(f"{column!r}: {reason} " for column, reason in search.left_out.items())
                + "Give a table with --labels, or let the model guess with --pseudo-label gender=Female,Male."
            )
        self.methods = [name for name in registry.names() if _works_on_queries(registry.get(name))]
        self._vectors = {} if queries is None else dict(zip(map(str, queries.ids), queries.embeddings, strict=True))
        self.listed = list(self._vectors)
        self._pictures: dict[int, str] = {}
        self._images, self.image_source = None, images or gallery.source
        if self.image_source:
            try:
                self._images = open_pictures(self.image_source)
            except InputError as error:
                if images:
                    raise
                warn(f"The images are shown by name alone. {error} --images can name their folder.")
        if images and not any(self.pictures(sample := np.linspace(0, len(gallery) - 1, 20, dtype=int).tolist())):
            warn(
                f"Images that are not found are shown by name alone. All {len(set(sample))} that were tried, such as "
                f"{str(gallery.ids[0])!r}, {why_not_shown(gallery, images)}"
            )
        # A few only, since some debiasers hold a copy of the gallery.
        self._fitted = shared_cache(self._fit, 8)
        self._embedded = shared_cache(lambda text: as_queries([text], gallery, model=model).embeddings[0], 1000)

    @property
    def settings(self) -> dict[str, str]:
        """All that decides a finding, apart from the controls."""
        gallery, min_group = self.search.store, self.search.min_group
        files = " with ".join(map(file_name, filter(None, [gallery.name, gallery.labels_file])))
        return {
            "gallery_name": f"{files} ({len(gallery):,} images)",
            "model": gallery.model or self.model or "unknown",
            "top_k": str(self.search.top_k),
            "min_group": "default" if min_group is None else str(min_group),
            "prompts": file_name(self._prompts or "default"),
        }

    def query(self, text: str) -> Store:
        if (vector := self._vectors.get(text)) is None:
            self._require_model("A new query", "Choose one of the listed queries")
            vector = self._embedded(text)
        return Store([text], vector[None], pd.DataFrame(), kind="text", name="the query")  # type: ignore[arg-type]

    def debiaser(self, column: str, method: str) -> Debiaser:
        shapes = Shapes((len(self.search.debiased[column].groups),), self.search.store.embeddings.shape[1])
        if survey(registry.get(method), shapes).reads & TEXT:
            self._require_model(method, "Choose another method or source of directions")
        return self._fitted(column, method)

    def pictures(self, rows: list[int]) -> list[str]:
        """Each row's thumbnail as an address, or "" where it cannot be found."""
        if self._images is not None:
            new = [row for row in dict.fromkeys(rows) if row not in self._pictures]
            jpegs = thumbnails(self.search.store, new, 112, self._images)
            self._pictures |= {row: data_address(jpeg, "jpeg") for row, jpeg in zip(new, jpegs, strict=True) if jpeg}
        return [self._pictures.get(row, "") for row in rows]

    def _fit(self, column: str, method: str) -> Debiaser:
        search = self.search
        settings = {"top_k": search.top_k, "min_group": search.min_group, "prompts": self._prompts, "model": self.model}
        # In a list, a name may hold a comma.
        return fit(search.store, debias=[column], method=method, **settings)  # type: ignore[arg-type]

    def _require_model(self, what: str, remedy: str) -> None:
        """Refuse `what` if the model is not on this machine, since a control must not start a download."""
        if not checkpoint_at_hand(name := model_of(self.search.store, self.model)):
            raise InputError(
                f"{what} needs the model {name}, which is not on this machine. {remedy}, or start again with "
                f"--model {name} to download it."
            )
