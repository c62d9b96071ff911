from .association import WEAT_TESTS, Weat, WeatTest, ect, seat, weat
from .auditing import audit
from .balancing import balance
from .concepts import SUBSPACES, Concept
from .debiasing import METHODS, WordEdit, debias, debias_model, fit
from .entailment import train_entailment
from .examples import EXAMPLES, Example
from .frames import Frame, Steps, steps
from .io.snli import read_snli
from .io.vectors import WordVectors
from .io.wordlists import word_list
from .nli import Probe, Templates, nli_probe
from .residual import residual_bias
from .similarity import analogy, neighbours
from .storage import demo_vectors, load, save
from .subspaces import subspace
from .training import train_glove

# The API reference reads this list.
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
