"""`plot_results`: what some queries find, as strips of pictures."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int
from matplotlib.axes import Axes
from PIL import Image

from wring_jax import limits
from wring_jax.data.concepts import Concept, read_concept
from wring_jax.data.images.pictures import thumbnails
from wring_jax.data.search import check_depth, nearest
from wring_jax.data.store import Store, load_store, searchable
from wring_jax.encoders import Model
from wring_jax.errors import InputError, warn
from wring_jax.report.pictures import why_not_shown
from wring_jax.report.plots import shortened, use_fallback_fonts

_PICTURES, _MOST_STRIPS, _MOST_GROUPS = 10, 24, 7
# In widths of a picture: a strip with its title and captions, and the room for the title.
_STRIP, _TITLE = 1.6, 0.3


def plot_results(
    gallery: Any,
    queries: Mapping[str, Any],
    *,
    concept: str | None = None,
    images: str | Path | None = None,
    top_k: int | None = None,
    model: Model | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A strip of the first ten results of each query, with each group's share: Figure 4 of Gerych et al.

    Args:
        gallery: A store, or whatever `load_store` opens.
        queries: Under each title, a vector, a store or a text. Several queries get a strip each.
        concept: The column of the labels whose groups are shown.
        images: The folder of the pictures, for a gallery that names none, such as a .npy.
        top_k: How many results the shares count. By default those that are shown.
        model: The model that embeds text. By default the gallery's.
        ax: The axes to draw on.

    >>> import wring_jax as wj
    >>> from matplotlib.figure import Figure
    >>> gallery, queries = wj.load_demo()
    >>> len(plot_results(gallery, {"before": queries[0]}, concept="colour", ax=Figure().subplots()).images)
    10
    """
    store = load_store(gallery)
    if not isinstance(queries, Mapping) or not queries:
        raise InputError("`queries` must be a dict from each title to a query, such as {'before': q, 'after': v}.")
    if not isinstance(concept, str | None):
        raise InputError(f"`concept` is {concept!r}. Give the name of one column of the labels.")
    top_k = min(_PICTURES, len(store)) if top_k is None else top_k
    check_depth("top_k", top_k, store)
    groups = None if concept is None else read_concept(store, concept)
    asked = {title: searchable(store, each, model) for title, each in queries.items()}
    limits.check(sum(map(len, asked.values())), _MOST_STRIPS, "strips in one figure", "Give fewer `queries`.")
    strips = [
        (str(title) if len(each) == 1 else f"{title}: {name}", rows)
        for title, each in asked.items()
        for name, rows in zip(each.ids, nearest(store, each, top_k)[0], strict=True)
    ]
    pictures = _pictures(store, np.unique([rows[:_PICTURES] for _, rows in strips]), images)
    height = _STRIP * len(strips) + _TITLE * (groups is not None)
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=(_PICTURES, height)).add_axes((0.01, 0.01, 0.98, 0.98))
    plain: dict[str, Any] = {"parse_math": False, "va": "center"}
    for place, (title, rows) in enumerate(strips):
        top = place * _STRIP + _TITLE
        ax.text(0.03, top - 0.13, shortened(title, 50), fontsize=10, weight="bold", **plain)
        if groups is not None:
            shares = f"top {top_k:,}: {_shares(groups, groups.codes[rows])}"
            ax.text(_PICTURES - 0.03, top - 0.13, shares, ha="right", fontsize=9, **plain)
        for rank, row in enumerate(rows[:_PICTURES]):
            x, y = rank + 0.5, top + 0.5
            if picture := pictures[row]:
                across, down = (0.47 * side / max(picture.size) for side in picture.size)
                ax.imshow(picture, extent=(x - across, x + across, y + down, y - down))
            else:
                ax.text(x, y, shortened(str(store.ids[row]), 16), ha="center", fontsize=7, color="0.4", **plain)
            if groups is not None:
                caption = (*groups.groups, "no label")[groups.codes[row]]
                ax.text(x, y + 0.59, shortened(caption, 15), ha="center", fontsize=8, **plain)
    if groups is not None:
        name = groups.name + " (model-labelled)" * (groups.model_labelled and "model-labelled" not in groups.name)
        note = f"{name} in the gallery: {_shares(groups, groups.codes)}"
        ax.text(_PICTURES - 0.03, height - 0.17, note, ha="right", fontsize=9, color="0.3", **plain)
    ax.set(xlim=(0, _PICTURES), ylim=(height, 0), aspect="equal")
    ax.set_axis_off()
    use_fallback_fonts(ax)
    return ax


def _pictures(store: Store, rows: Int[np.ndarray, " rows"], images: str | Path | None) -> dict[int, Image.Image | None]:
    jpegs = thumbnails(store, rows, 160, images)
    if missing := jpegs.count(None):
        warn(f"{missing} of the figure's {len(rows)} images {why_not_shown(store, images or store.source)}")
    return {row: Image.open(io.BytesIO(jpeg)) if jpeg else None for row, jpeg in zip(rows, jpegs, strict=True)}


def _shares(concept: Concept, codes: Int[np.ndarray, " rows"]) -> str:
    """Each group's share of the rows that have a label. Of many groups, only the largest are named."""
    counts = np.bincount(codes[codes >= 0], minlength=len(concept.groups))
    if not counts.any():
        return "no labels"
    named = np.sort(np.argsort(-counts, kind="stable")[:_MOST_GROUPS])
    parts = [f"{shortened(concept.groups[code], 15)} {counts[code] / counts.sum():.0%}" for code in named]
    return ", ".join(parts + ["…"] * (len(named) < len(counts)))
