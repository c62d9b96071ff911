"""Questions about what a method reads. For a user's method, they hold once it has been traced."""

from collections.abc import Collection
from typing import Any

from wring_jax.errors import InputError
from wring_jax.methods import pytree
from wring_jax.methods.base import Directions, Method


def needs(method: Method) -> set[str]:
    return {*method.fit_needs, *method.edit_needs}


def directions_of(method: Method) -> Directions | None:
    return (getattr(method, "directions", None) or "mean") if "directions" in needs(method) else None


def with_directions(method: Method, default: Directions) -> Method:
    """The method, with the audit's directions if it has that setting and has left it open."""
    return pytree.with_attributes(method, directions=default) if getattr(method, "directions", "") is None else method


def reads_rewrites(method: Method) -> bool:
    return "rewrites" in needs(method) or directions_of(method) == "query-text"


def reads_prompts(method: Method) -> bool:
    return "prompts" in needs(method) or directions_of(method) == "text"


def reads_text(method: Method) -> bool:
    return reads_prompts(method) or reads_rewrites(method) or "words" in needs(method)


def reads_labels(method: Method, kept: Collection[Any] = ()) -> bool:
    restores = bool(kept) and not method.keeps_concepts
    return restores or directions_of(method) in ("mean", "nearest") or bool({"means", "reference"} & needs(method))


def needs_full_rows(method: Method) -> bool:
    """Whether the method reads whole sides of a replicate, and so takes one replicate at a time."""
    return bool({"reference", "gallery"} & needs(method)) or method.edits_images or method.fits_on_host


def needs_gallery_in_memory(method: Method) -> bool:
    return not method.streams and ("gallery" in needs(method) or method.edits_images)


def reranks(method: Method) -> bool:
    return method.candidates(1) is not None


def check_for_retrieval(method: Method, name: str) -> None:
    if "classes" in needs(method):
        raise InputError(f"{name} learns from class labels, so it cannot debias retrieval. Use it with wring classify.")
