"""Paired tests between a sweep's settings."""

import pytest
from numpy.testing import assert_allclose

import wring_jax as wj


@pytest.fixture(scope="module")
def swept(gallery, data, options):
    over = {"seed": [1, 0], "strength": [0, 0.5, 1]}
    return wj.sweep(gallery, data.queries, over=over, methods="wring", watch=[], progress=False, **options)


def test_a_difference_is_that_of_the_summarys_rows(swept):
    table = wj.compare(swept, against={"strength": 1}).set_index(["seed", "strength"])
    means = swept.summary.query("method == 'wring'").set_index(["seed", "strength"])["dp"]
    assert table.index.tolist() == [(1, 0), (1, 0.5), (0, 0), (0, 0.5)]
    assert_allclose(table["first"], means[table.index], atol=1e-7)
    assert_allclose(table["difference"], [means[key] - means[key[0], 1] for key in table.index], atol=1e-7)


def test_against_no_strength_it_is_an_audits_test_against_the_baseline(swept, gallery, data, options):
    result = wj.run_audit(gallery, data.queries, methods="wring", watch=[], **options)
    figures = ["first", "second", "difference", "low", "high", "p_value", "replicates", "wins"]
    table = wj.compare(swept)
    assert_allclose(table.query("seed == 0 and strength == 1")[figures], wj.compare(result)[figures], 1e-3, 1e-6)
    assert "strength" in wj.report.latex_table(table)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"against": {"seed": 0}}, "`seed`"),
        ({"against": {"strength": 0.3}}, "`against`"),
        ({"against": "wring"}, "`against`"),
        ({"by": "query"}, "`by`"),
        ({"metric": "pd"}, "no metric"),
        ({"method": "baseline"}, "`method`"),
    ],
)
def test_what_cannot_be_paired_is_refused(swept, arguments, message):
    with pytest.raises(wj.InputError, match=message):
        wj.compare(swept, **arguments)
