"""Debiasing methods behind one interface. docs/adding-a-method.md shows how to write one."""

from wring_jax.kernels.edits import Edited
from wring_jax.methods.base import Evidence, Method, Reference, Searched, unflagged
from wring_jax.methods.registry import get, names, register

__all__ = ["Edited", "Evidence", "Method", "Reference", "Searched", "get", "names", "register", "unflagged"]
