"""The paper's identities and its 5-D model."""

from wring_jax.kernels.checked import rotation
from wring_jax.kernels.edits import Rotation
from wring_jax.theory.effects import METHODS, Amplification, SideEffects, amplification, side_effects
from wring_jax.theory.model import FiveD, five_d
from wring_jax.theory.terms import ProjectionTerms, WringTerms, projection_terms, wring_terms
from wring_jax.theory.verification import Finding, verify

__all__ = [
    "METHODS",
    "Amplification",
    "Finding",
    "FiveD",
    "ProjectionTerms",
    "Rotation",
    "SideEffects",
    "WringTerms",
    "amplification",
    "five_d",
    "projection_terms",
    "rotation",
    "side_effects",
    "verify",
    "wring_terms",
]
