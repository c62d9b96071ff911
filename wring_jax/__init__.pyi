from . import methods as methods
from . import metrics as metrics
from . import report as report
from . import theory as theory
from . import words as words
from .audit.api import run_audit
from .audit.comparison import compare
from .audit.evaluation import evaluate, replicate
from .audit.result import AuditResult, load_result
from .classification.accuracy import classify
from .classification.evaluation import evaluate_classes
from .classification.results import Classification
from .classification.zero_shot import pseudo_label
from .data.demo import load_demo
from .data.store import Store, load_store
from .deploy.debiaser import Debiaser, load_debiaser
from .deploy.fitting import fit
from .embedding.pipeline import embed
from .encoders.loaded import load_model
from .errors import InputError, WringWarning
from .kernels.checked import difference, project, wring
from .kernels.vectors import bias
from .research.angles import concept_angles
from .research.grid import sweep
from .research.rankings import measure
from .research.text import text_evidence
from .study.running import run_config

__version__: str

# The API reference reads this list.
__all__ = [
    "AuditResult",
    "Classification",
    "Debiaser",
    "InputError",
    "Store",
    "WringWarning",
    "bias",
    "classify",
    "compare",
    "concept_angles",
    "difference",
    "embed",
    "evaluate",
    "evaluate_classes",
    "fit",
    "load_debiaser",
    "load_demo",
    "load_model",
    "load_result",
    "load_store",
    "measure",
    "project",
    "pseudo_label",
    "replicate",
    "run_audit",
    "run_config",
    "sweep",
    "text_evidence",
    "wring",
]
