"""Check every claim and every erratum against the library's own kernels."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from wring_jax.theory.claims import CLAIMS
from wring_jax.theory.errata import ERRATA
from wring_jax.theory.float64 import float64_on_cpu
from wring_jax.theory.trials import trials

TOLERANCE = 1e-9


class Finding(NamedTuple):
    """One claim and what became of it.

    Attributes:
        claim: The statement.
        should_hold: False for an erratum, or for a claim that goes beyond a method's assumptions.
        holds: Whether it survived the check.
        evidence: The largest error, or a counterexample.
    """

    claim: str
    should_hold: bool
    holds: bool
    evidence: str

    @property
    def as_expected(self) -> bool:
        return self.holds == self.should_hold

    @property
    def verdict(self) -> str:
        if self.should_hold:
            return "holds" if self.holds else "FAILS"
        return "COUNTEREXAMPLE FAILS" if self.holds else "does not hold" + " as printed" * (self.claim in ERRATA)


def _symbolic() -> Iterator[Finding]:
    # SymPy takes longer to import than the rest of the subpackage.
    from wring_jax.theory.symbolic import DIMENSIONS, residuals

    found = residuals()
    for claim, residual in (("Equation 1", found.equation_1), ("Equation 3, corrected", found.equation_3)):
        evidence = f"{'exact' if residual == 0 else 'not an identity'} in {DIMENSIONS} dimensions"
        yield Finding(f"{claim}, with SymPy", True, residual == 0, evidence)


def _numerical(seed: int) -> Iterator[Finding]:
    drawn = list(trials(seed))
    for claim, errors in CLAIMS.items():
        largest = np.array([np.max([np.max(np.abs(error)) for error in errors(trial)]) for trial in drawn])
        worst = int(np.argmax(largest))  # NaN counts as the largest
        holds = bool(largest[worst] <= TOLERANCE)
        groups, dim = drawn[worst].directions.shape[-2:]
        where = "" if holds else f" with {groups} groups in {dim} dimensions"
        yield Finding(claim, True, holds, f"largest error {largest[worst]:.1e}{where}")


def _quantiles(seed: int) -> Iterator[Finding]:
    from wring_jax.theory import quantiles  # SciPy's solvers are slow to import too

    error = quantiles.normal_error(seed)
    yield Finding(
        "quantile balances the top k of normal scores", True, error <= TOLERANCE, f"largest error {error:.1e}"
    )
    refuted, evidence = quantiles.uniform_scores()
    yield Finding("quantile balances the top k of any scores", False, not refuted, evidence)


def _errata() -> Iterator[Finding]:
    for claim, counterexample in ERRATA.items():
        refuted, evidence = counterexample()
        yield Finding(claim, False, not refuted, evidence)


def verify(seed: int = 0) -> list[Finding]:
    """Check the statements of Gerych et al., and ours: the table that `wring verify` prints.

    Numerical claims run on the CPU in float64, in 3 to 1,024 dimensions, on unrelated and nearly parallel directions.

    >>> [finding.claim for finding in verify() if not finding.as_expected]
    []
    """
    with float64_on_cpu():
        return [*_symbolic(), *_numerical(seed), *_quantiles(seed), *_errata()]
