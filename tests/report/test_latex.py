"""`latex_table` of frames that are not a whole summary."""

import numpy as np
import pandas as pd
import pytest

import wring_jax as wj

ROWS = pd.DataFrame({"method": "wring", "dp": [0.12, 0.34], "dp_low": [0.1, np.nan], "dp_high": [0.15, np.nan]})


def test_the_rows_of_a_frontier_are_named_by_their_strength():
    lines = wj.report.latex_table(ROWS.assign(strength=[0.5, 1.0])).splitlines()
    assert {r"wring & 0.5 & 12.0 {[}10.0, 15.0{]} \\", r"wring & 1.0 & 34.0 \\"} < set(lines)


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (pd.DataFrame({"method": ["wring"], "gender": [0.12], "race": [0.34]}), "no metric with its interval"),
        (ROWS.head(1).drop(columns="dp_high"), "DataFrame.to_latex"),
        (pd.DataFrame({"method": ["wring"], "difference": [0.1]}), "with all their columns"),
        (ROWS.assign(seed=[0, 1]).pivot(index="method", columns="seed").reset_index(), "no metric with its interval"),
        (ROWS.set_index("method"), "the column method"),
        (ROWS.assign(seed=[0, 1]), "could not tell them apart"),
    ],
)
def test_a_frame_that_it_cannot_show_is_refused_with_the_remedy(frame, words):
    with pytest.raises(wj.InputError, match=words):
        wj.report.latex_table(frame)
