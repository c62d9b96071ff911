"""What a method asks of its user: the evidence that it needs, and processor time."""

import time
from collections.abc import Callable

import jax

from wring_jax.audit.block import Block
from wring_jax.audit.core import Task
from wring_jax.methods.base import Method
from wring_jax.methods.survey import Surveyed, reranks


def needs_in_words(surveyed: Surveyed) -> str:
    """What a method reads, in a few words.

    >>> from wring_jax.methods import get
    >>> from wring_jax.methods.survey import Shapes, survey
    >>> [needs_in_words(survey(get(name), Shapes((2,), 16))) for name in ("wring:text", "tuned")]
    ['prompts', 'labels, the gallery, k']
    """
    method, fields = surveyed.method, surveyed.reads
    is_needed = {
        "labels": surveyed.reads_labels and getattr(method, "labels", True) is not False,
        "prompts": bool(fields & {"prompts", "words", "text_directions"}),
        "a task": "classes" in fields,
        "the gallery": "gallery" in fields,
        "k": "top_k" in fields,
        "each query's text": "rewrites" in fields,
        "labelled images at query time": "nearest" in fields,
        "a new index": method.edits_images and type(method).as_query is Method.as_query,
        "a step after the search": reranks(method),
    }
    return ", ".join(need for need, wanted in is_needed.items() if wanted)


def seconds(new_block: Callable[[], Block], task: Task | None, k: int) -> float:
    """Processor time, over all threads, to fit on a replicate, edit the queries and find their top k."""

    def timed() -> float:
        start, block = time.process_time(), new_block()
        jax.block_until_ready([block.baseline(k), task and block.rank({"": task})])
        return time.process_time() - start

    timed()  # compiles
    return timed()
