"""Measure the bias of an embedding, remove it, and see what else moved."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.4.0"

# Names load on first use, so that `wring --help` does not wait for JAX.
_HOMES = {
    "AuditResult": "audit.result",
    "Classification": "classification.results",
    "Debiaser": "deploy.debiaser",
    "InputError": "errors",
    "Store": "data.store",
    "WringWarning": "errors",
    "bias": "kernels.vectors",
    "classify": "classification.accuracy",
    "compare": "audit.comparison",
    "concept_angles": "research.angles",
    "difference": "kernels.checked",
    "embed": "embedding.pipeline",
    "evaluate": "audit.evaluation",
    "evaluate_classes": "classification.evaluation",
    "fit": "deploy.fitting",
    "load_debiaser": "deploy.debiaser",
    "load_demo": "data.demo",
    "load_model": "encoders.loaded",
    "load_result": "audit.result",
    "load_store": "data.store",
    "measure": "research.rankings",
    "project": "kernels.checked",
    "pseudo_label": "classification.zero_shot",
    "replicate": "audit.evaluation",
    "run_audit": "audit.api",
    "run_config": "study.running",
    "sweep": "research.grid",
    "text_evidence": "research.text",
    "wring": "kernels.checked",
}
_SUBPACKAGES = ("methods", "metrics", "report", "theory", "words")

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

if TYPE_CHECKING:
    from wring_jax.audit.api import run_audit
    from wring_jax.audit.comparison import compare
    from wring_jax.audit.evaluation import evaluate, replicate
    from wring_jax.audit.result import AuditResult, load_result
    from wring_jax.classification.accuracy import classify
    from wring_jax.classification.evaluation import evaluate_classes
    from wring_jax.classification.results import Classification
    from wring_jax.classification.zero_shot import pseudo_label
    from wring_jax.data.demo import load_demo
    from wring_jax.data.store import Store, load_store
    from wring_jax.deploy.debiaser import Debiaser, load_debiaser
    from wring_jax.deploy.fitting import fit
    from wring_jax.embedding.pipeline import embed
    from wring_jax.encoders.loaded import load_model
    from wring_jax.errors import InputError, WringWarning
    from wring_jax.kernels.checked import difference, project, wring
    from wring_jax.kernels.vectors import bias
    from wring_jax.research.angles import concept_angles
    from wring_jax.research.grid import sweep
    from wring_jax.research.rankings import measure
    from wring_jax.research.text import text_evidence
    from wring_jax.study.running import run_config


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES]
