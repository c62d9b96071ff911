"""What a method asks of its user: the evidence that it needs, and processor time."""

import time
from collections.abc import Iterator
from typing import Any

import jax

from wring_jax.audit import evidence
from wring_jax.audit.editing import edit_block
from wring_jax.audit.request import Opened
from wring_jax.audit.searching import each_strength
from wring_jax.classification.scoring import Scorer
from wring_jax.methods.base import Method


def needs_in_words(method: Method) -> str:
    """For a method whose needs are all known, as `evidence.prepared` gives it.

    >>> from wring_jax.methods import get
    >>> needs_in_words(get("wring:text")), needs_in_words(get("tuned"))
    ('prompts', 'labels, the gallery, k')
    """
    needs = evidence.needs(method)
    found = {
        "labels": evidence.reads_labels(method) and getattr(method, "labels", True) is not False,
        "prompts": evidence.reads_prompts(method) or "words" in needs,
        "a task": "classes" in needs,
        "the gallery": "gallery" in needs,
        "k": "top_k" in needs,
        "each query's text": evidence.reads_rewrites(method),
        "labelled images at query time": evidence.directions_of(method) == "nearest",
        "a new index": method.edits_images and type(method).as_query is Method.as_query,
        "a step after the search": method.candidates(1) is not None,
    }
    return ", ".join(need for need, wanted in found.items() if wanted)


def seconds(opened: Opened, scorer: Scorer, name: str, searched: int) -> float:
    """Processor time, over all threads, to fit on the first replicate, edit the queries and find their top k."""
    engine, sources, queries = opened.engine, scorer.sources, scorer.queries
    block = opened.resampling.blocks()(range(1), 1)

    def lists() -> Iterator[Any]:
        if name == "baseline":
            yield engine.top_rows(queries[None], block.target, sources.top_k)
            return
        method = scorer.methods[name]
        replicates = evidence.ReferenceSides(engine, sources, block, queries).of(method)
        edits = edit_block(engine, method, sources, replicates, queries, None)
        yield from each_strength(engine, method, sources, replicates, edits, None, block.target, searched)

    jax.block_until_ready(list(lists()))  # compiles
    start = time.process_time()
    jax.block_until_ready(list(lists()))
    return time.process_time() - start
