"""Debiasing methods behind one interface. docs/adding-a-method.md shows how to write one."""

from wring_jax.kernels.edits import Edited
from wring_jax.methods.base import Method, unflagged
from wring_jax.methods.bend_vlm import BendVLM
from wring_jax.methods.evidence import Evidence, Reference, Searched
from wring_jax.methods.fairerclip import FairerCLIP
from wring_jax.methods.inlp import INLP
from wring_jax.methods.leace import Leace
from wring_jax.methods.orth_cali import OrthCali
from wring_jax.methods.prism_mini import PrismMini
from wring_jax.methods.quantile import Quantile
from wring_jax.methods.registry import get, names, register
from wring_jax.methods.rerank import Rerank
from wring_jax.methods.roboshot import RoboShot
from wring_jax.methods.sfid import SFID
from wring_jax.methods.spd import SPD
from wring_jax.methods.splince import Splince
from wring_jax.methods.subspace import Difference, Projection, Wring, WringNearest
from wring_jax.methods.trade_off import TradeOff
from wring_jax.methods.tuned import Tuned

__all__ = [
    "INLP",
    "SFID",
    "SPD",
    "BendVLM",
    "Difference",
    "Edited",
    "Evidence",
    "FairerCLIP",
    "Leace",
    "Method",
    "OrthCali",
    "PrismMini",
    "Projection",
    "Quantile",
    "Reference",
    "Rerank",
    "RoboShot",
    "Searched",
    "Splince",
    "TradeOff",
    "Tuned",
    "Wring",
    "WringNearest",
    "get",
    "names",
    "register",
    "unflagged",
]
