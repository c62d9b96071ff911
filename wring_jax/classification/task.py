"""A classification's inputs: an audit's, with the classes in the queries' place."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from wring_jax import limits
from wring_jax.audit.inputs.classes import class_vectors, classes_with_no_rows
from wring_jax.audit.inputs.labelled import read
from wring_jax.audit.inputs.settings import Settings
from wring_jax.audit.load import Data, with_queries
from wring_jax.data.concepts import read_concept
from wring_jax.data.embedded import is_embedded
from wring_jax.data.names import some
from wring_jax.data.store import load_store
from wring_jax.errors import InputError, warn
from wring_jax.files import digest
from wring_jax.methods.base import Method
from wring_jax.methods.survey import reranks


def load_task(gallery: Any, task: str, classes: Any, settings: Settings) -> Data:
    unfit = [name for name, method in settings.chosen.items() if not isinstance(method, Method) or reranks(method)]
    if settings.has_oracle or unfit:
        name = "The oracle" if settings.has_oracle else unfit[0]
        raise InputError(f"{name} works on search results, so it cannot classify. Leave it out of the methods.")
    embedded = load_store(classes) if is_embedded(classes) and not isinstance(classes, Mapping) else None
    labelled = read(gallery, settings, embedded)
    truth = read_concept(labelled.store, task, is_task=True)
    if any(np.array_equal(concept.codes, truth.codes) for spec in labelled.specs for concept in spec.concepts):
        raise InputError(f"{truth.name} is both the task and debiased. Debias another concept.")
    concepts = labelled.concepts_to_measure(with_twins=True)
    measured = [concept for concept in concepts if not np.array_equal(concept.codes, truth.codes)]
    cells = len(truth.groups) * sum(len(concept.groups) for concept in measured)
    size = len(labelled.specs) * len(settings.variants) * settings.bootstraps * cells
    limits.check(size, limits.RESULT_ROWS, "rows of results", "Use fewer replicates, methods or concepts.")
    if rivals := classes_with_no_rows(labelled.store, truth.name, truth.groups, classes):
        warn(f"No row has the {truth.name} {some(rivals, 20)}. The classifier can still choose those classes.")
    names = [*truth.groups, *rivals]
    vectors, texts = class_vectors(labelled.store, truth.name, names, classes, labelled.model, settings.progress)
    return with_queries(
        labelled,
        gallery,
        {"classes": digest(vectors)},
        measured=measured,
        vectors=vectors,
        sentences=texts,
        embedded_text=texts is not None,
        methods=settings.chosen,
        task=truth,
    )
