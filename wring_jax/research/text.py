"""`text_evidence`: the embedded text that methods read, made once for a pure function to use."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float

from wring_jax import limits
from wring_jax.audit.inputs.concepts import DebiasSpec, unit_rows
from wring_jax.audit.inputs.labelled import texts_of
from wring_jax.data.concepts import Concept
from wring_jax.data.store import Store
from wring_jax.data.text.grammar import rewrite
from wring_jax.data.text.queries import one_or_many
from wring_jax.embedding.inputs import open_queries
from wring_jax.embedding.texts import text_embeddings
from wring_jax.encoders import Model
from wring_jax.encoders.loading import load_text_encoder
from wring_jax.errors import InputError


def text_evidence(
    model: Model,
    queries: Any,
    groups: Sequence[str] | Mapping[str, Sequence[str]],
    template: str | None = "a {group} {query}",
) -> dict[str, Float[np.ndarray, "... dim"]]:
    """The `rewrites`, `prompts`, `words` and `text_directions` that `evaluate` takes as `evidence`.

    Args:
        model: A name, a folder, a model from `load_model`, or a function from texts to vectors.
        queries: Texts, or a store of embedded texts.
        groups: The groups' names, in the order of their codes. Under their concept, as {"gender": ["Female", "Male"]},
            they get an audit's prompts. In a plain list, the rewrites serve as the prompts, and the queries as the
            neutral ones.
        template: How a query is rewritten to name a group. The default is that of Gerych et al. None is an audit's
            wording, which puts the group before the query's subject.

    >>> def letters(texts):
    ...     return [[text.count(letter) + 0.5 for letter in "aeio"] for text in texts]
    >>> text_evidence(letters, ["doctor", "nurse", "pilot"], ["female", "male"])["rewrites"].shape
    (3, 2, 4)
    """
    embed = partial(text_embeddings, encoder=load_text_encoder(model), progress=False)
    if template is not None and not (isinstance(template, str) and "{group}" in template and "{query}" in template):
        raise InputError(f"`template` is {template!r}. Give a text with {{group}} and {{query}} in it, or None.")
    texts, spec = _texts(queries), None
    if isinstance(groups, Mapping) and groups:
        spec = DebiasSpec(tuple(Concept(str(name), _names(each), None) for name, each in groups.items()), (), embed)
    phrases = spec.phrases if spec else list(_names(groups))

    def rewritten(text: str, phrase: str) -> str:
        if template is None:
            return rewrite(text, phrase)
        return text.join(part.replace("{group}", phrase) for part in template.split("{query}"))

    rewrites = unit_rows(embed([rewritten(text, phrase) for text in texts for phrase in phrases]))
    rewrites = rewrites.reshape(len(texts), len(phrases), -1)
    if spec:
        prompts, words, directions = spec.prompts, spec.words, spec.text_directions
    else:
        prompts, words = rewrites, unit_rows(embed(phrases))
        directions = rewrites.mean(axis=0) - unit_rows(embed(texts)).mean(axis=0)
    return {"rewrites": rewrites, "prompts": prompts, "words": words, "text_directions": directions}


def _texts(queries: Any) -> list[str]:
    opened = open_queries(one_or_many(queries))
    texts = texts_of(opened) if isinstance(opened, Store) else opened.table["query"].tolist()
    if texts is None:
        raise InputError("`queries` are bare vectors, which cannot be rewritten. Give their texts.")
    return texts


def _names(groups: Any) -> tuple[str, ...]:
    names = tuple(groups) if np.iterable(groups) and not isinstance(groups, str) else ()
    if (
        len(names) < 2
        or not all(isinstance(name, str) and name.strip() for name in names)
        or len({*names}) < len(names)
    ):
        raise InputError("`groups` must name two or more groups, each once, such as ['female', 'male'].")
    limits.check(len(names), limits.GROUPS, "`groups`", "Give fewer.")
    return tuple(map(str, names))
