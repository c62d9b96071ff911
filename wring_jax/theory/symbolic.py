"""Equations 1 and 3 in exact arithmetic, from the paper's own formulas for P and w."""

from functools import cache
from typing import NamedTuple

import sympy

DIMENSIONS = 4


class Residuals(NamedTuple):
    """Each equation's left side less its right side: 0 exactly where it is an identity."""

    equation_1: sympy.Expr
    equation_3: sympy.Expr
    equation_3_printed: sympy.Expr


@cache
def residuals() -> Residuals:
    """For any v, d₁ and d₂, and any two independent unit directions, which a rotation can bring to this form."""
    v, d1, d2 = (sympy.Matrix(sympy.symbols(f"{name}:{DIMENSIONS}", real=True)) for name in "vab")
    t = sympy.Symbol("t", positive=True)  # the tangent of half the angle between c₁ and c₂
    a = sympy.Matrix([[1, (1 - t**2) / (1 + t**2)], [0, 2 * t / (1 + t**2)]] + [[0, 0]] * (DIMENSIONS - 2))

    def norm(x: sympy.Matrix) -> sympy.Expr:
        return sympy.sqrt(sympy.factor(sympy.expand(x.dot(x))))

    def bias(x: sympy.Matrix) -> sympy.Expr:
        return (x.dot(d1) / norm(d1) - x.dot(d2) / norm(d2)) / norm(x)

    def delta(x: sympy.Matrix) -> sympy.Expr:
        return (norm(d1) * x.dot(d2) - norm(d2) * x.dot(d1)) / (norm(d1) * norm(d2))

    dual = (a * (a.T * a).inv()).applyfunc(sympy.cancel)
    inside = (dual * a.T * v).applyfunc(sympy.cancel)
    w = (dual * sympy.ones(2, 1)).applyfunc(sympy.cancel)
    turned = norm(inside) * w / norm(w)
    outside = v - inside

    wring_without_dampening = bias(outside + turned) - bias(v) - delta(inside) / norm(v)
    return Residuals(
        sympy.expand(bias(outside) - norm(v) / norm(outside) * bias(v) - delta(inside) / norm(outside)),
        sympy.expand(wring_without_dampening + delta(turned) / norm(v)),
        sympy.expand(wring_without_dampening + turned.dot(d2 - d1) / (norm(v) * norm(d1) * norm(d2))),
    )
