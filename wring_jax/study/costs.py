"""What a method asks of its user: the evidence that it needs, and processor time."""

import time

import jax

from wring_jax.audit.core import rank_variants
from wring_jax.audit.sweep import fit_on_host, single_threaded_lapack
from wring_jax.classification.scoring import Scorer
from wring_jax.methods.base import Method
from wring_jax.methods.needs import directions_of, needs, reads_labels, reads_prompts, reads_rewrites, reranks


def needs_in_words(method: Method) -> str:
    """For a method whose needs are all known, as `evidence.traced` gives it.

    >>> from wring_jax.methods import get
    >>> needs_in_words(get("wring:text")), needs_in_words(get("tuned"))
    ('prompts', 'labels, the gallery, k')
    """
    fields = needs(method)
    is_needed = {
        "labels": reads_labels(method) and getattr(method, "labels", True) is not False,
        "prompts": reads_prompts(method) or "words" in fields,
        "a task": "classes" in fields,
        "the gallery": "gallery" in fields,
        "k": "top_k" in fields,
        "each query's text": reads_rewrites(method),
        "labelled images at query time": directions_of(method) == "nearest",
        "a new index": method.edits_images and type(method).as_query is Method.as_query,
        "a step after the search": reranks(method),
    }
    return ", ".join(need for need, wanted in is_needed.items() if wanted)


def seconds(scorer: Scorer, name: str) -> float:
    """Processor time, over all threads, to fit on the first replicate, edit the queries and find their top k."""
    inputs, problem, splits = scorer.inputs, scorer.problem_of(name), scorer.inputs.splitter.blocks()(range(1), 1)

    def timed() -> float:
        start = time.process_time()
        states = jax.tree.map(lambda leaf: leaf[0], fit_on_host(inputs, problem, splits))
        jax.block_until_ready(inputs.run(rank_variants, problem, splits[0], states))
        return time.process_time() - start

    with single_threaded_lapack():
        timed()  # compiles
        return timed()
