import jax
import numpy as np
import pytest

from tests.kernels.plain import unit
from wring_jax.kernels import checked, quantile
from wring_jax.report import synthetic
from wring_jax.theory import quantiles, symbolic, terms, trials, verify
from wring_jax.theory.errata import ERRATA

WRING, PROJECT, WRING_TERMS = checked.wring, checked.project, terms.wring_terms
NORMAL = "quantile balances the top k of normal scores"


def verdicts(out):
    return {claim: rest.split("  ")[0] for claim, _, rest in map(split_row, out.splitlines())}


def split_row(line):
    claim, gap, rest = line.partition("  ")
    return claim, gap, rest.strip()


def test_every_claim_holds_and_every_erratum_is_refuted(wring):
    ran = wring("verify")
    assert ran.status == 0, ran.out
    found = verdicts(ran.out)
    assert [found[claim] for claim in ERRATA] == ["does not hold as printed"] * len(ERRATA)
    assert found["Equation 1, with SymPy"] == found["Equation 3, corrected"] == "holds"
    assert found[NORMAL] == "holds"
    assert found["quantile balances the top k of any scores"] == "does not hold"
    assert "it gets 0% of the top 1%" in ran.out  # uniform scores end at √3 deviations, short of Φ⁻¹(0.985)
    assert "changes by -0.2929, not -0.6464" in ran.out  # 1/√2 − 1 and 1/√8 − 1
    assert not jax.config.jax_enable_x64


def test_sympy_does_not_accept_the_printed_equation_3():
    residual = symbolic.residuals().equation_3_printed
    assert abs(residual.subs({x: n for n, x in enumerate(sorted(residual.free_symbols, key=str), 1)}).evalf()) > 0.01


def by_gram_matrix(v, directions, scale=unit, dtype=np.float64):
    """Pv and w by the paper's formulas."""
    rows = scale(directions).astype(dtype)
    dual = rows.mT @ np.linalg.pinv(rows @ rows.mT)
    return (dual @ (rows @ v[..., None]))[..., 0], unit(dual.sum(-1))


def aimed_at(find_w):
    def kernel(v, directions, sign="paper", strength=None):
        outside = np.asarray(PROJECT(v, directions))
        return outside + np.linalg.norm(v - outside, axis=-1, keepdims=True) * find_w(v, directions)

    return kernel


def altered(change, kernel=WRING):
    return lambda v, *rest, **options: change(v, np.asarray(kernel(v, *rest, **options)))


EQUAL = "Every edit has equal similarity to every group"
NORM = "WRING preserves the norm, at any strength"
WRONG = {
    "w is the mean direction": ("wring", aimed_at(lambda _, rows: unit(unit(rows).mean(-2))), EQUAL),
    "columns are not unit": ("wring", aimed_at(lambda v, rows: by_gram_matrix(v, rows, np.asarray)[1]), EQUAL),
    "the length is lost": ("wring", lambda v, rows, *_, **__: checked.difference(v, rows), NORM),
    "the sign is ignored": ("wring", lambda v, rows, sign=None, **o: WRING(v, rows, **o), "w is unique up to sign"),
    "single precision": ("wring", altered(lambda _, edited: edited.astype(np.float32).astype(float)), NORM),
    "half a projection": ("project", altered(lambda v, edited: (v + edited) / 2, PROJECT), "Every edit is idempotent"),
    "an inverse Gram matrix": ("project", lambda v, rows: v - by_gram_matrix(v, rows)[0], "Equation 1"),
    "the printed term": ("wring_terms", lambda *case, **_: WRING_TERMS(*case, printed=True), "Equation 3, corrected"),
}


@pytest.mark.parametrize("fault", WRONG)
def test_verify_fails_for_a_wrong_kernel(wring, monkeypatch, fault):
    name, kernel, claim = WRONG[fault]
    monkeypatch.setattr(terms if name == "wring_terms" else checked, name, kernel)
    monkeypatch.setattr(trials, "SHAPES", trials.SHAPES[1:2])  # with two groups, the mean direction is w
    ran = wring("verify")
    assert ran.status == 1
    assert verdicts(ran.out)[claim] == "FAILS"


def test_the_quantile_check_fails_for_equal_means(monkeypatch):
    model_of = quantile.model_of
    monkeypatch.setattr(quantile, "model_of", lambda *given: (model := model_of(*given))._replace(z=0 * model.z))
    with jax.enable_x64():
        assert quantiles.normal_error(0) > 0.05


def test_verify_fails_if_a_counterexample_stops_refuting(wring, monkeypatch):
    monkeypatch.setattr(terms, "wring_terms", lambda *case, **_: WRING_TERMS(*case))
    monkeypatch.setattr(trials, "SHAPES", trials.SHAPES[:1])
    ran = wring("verify")
    assert ran.status == 1
    assert "COUNTEREXAMPLE FAILS" in ran.out
    assert "1 of " in ran.out


def test_the_checks_and_the_studies_use_float64_only_on_the_cpu(monkeypatch):
    devices, enable = [], jax.enable_x64
    monkeypatch.setattr(jax, "enable_x64", lambda: devices.append(jax.config.jax_default_device) or enable())
    monkeypatch.setattr(trials, "SHAPES", trials.SHAPES[:1])
    monkeypatch.setattr(synthetic, "DIMS", (8,))
    monkeypatch.setattr(synthetic, "GROUPS", (2,))
    verify(), synthetic.orthogonal_table(), synthetic.monte_carlo_table()
    assert devices == ["cpu"] * 3
