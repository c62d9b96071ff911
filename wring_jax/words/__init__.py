"""Measure and remove bias in word vectors: the methods of the VERB tutorial, and WRING."""

from typing import TYPE_CHECKING

import lazy_loader

from wring_jax.words.association import WEAT_TESTS, Weat, WeatTest, ect, seat, weat
from wring_jax.words.auditing import audit
from wring_jax.words.balancing import balance
from wring_jax.words.concepts import SUBSPACES, Concept, subspace
from wring_jax.words.debiasing import METHODS, WordEdit, debias, debias_model, fit
from wring_jax.words.examples import EXAMPLES, Example
from wring_jax.words.frames import Frame, Steps, steps
from wring_jax.words.io.snli import read_snli
from wring_jax.words.io.vectors import WordVectors
from wring_jax.words.io.wordlists import word_list
from wring_jax.words.nli import Probe, Templates, nli_probe
from wring_jax.words.residual import residual_bias
from wring_jax.words.similarity import analogy, neighbours
from wring_jax.words.storage import demo_vectors, load, save
from wring_jax.words.training import train_glove

if TYPE_CHECKING:
    from wring_jax.words.entailment import train_entailment
else:  # It alone needs Flax, which takes longer to import than most commands take to run.
    __getattr__, _, _ = lazy_loader.attach(__name__, submod_attrs={"entailment": ["train_entailment"]})

__all__ = [
    "EXAMPLES",
    "METHODS",
    "SUBSPACES",
    "WEAT_TESTS",
    "Concept",
    "Example",
    "Frame",
    "Probe",
    "Steps",
    "Templates",
    "Weat",
    "WeatTest",
    "WordEdit",
    "WordVectors",
    "analogy",
    "audit",
    "balance",
    "debias",
    "debias_model",
    "demo_vectors",
    "ect",
    "fit",
    "load",
    "neighbours",
    "nli_probe",
    "read_snli",
    "residual_bias",
    "save",
    "seat",
    "steps",
    "subspace",
    "train_entailment",
    "train_glove",
    "weat",
    "word_list",
]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
