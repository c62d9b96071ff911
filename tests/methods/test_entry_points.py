"""The evidence and the refusals that particular methods need from `run_audit`, `classify` and `fit`."""

import zlib

import numpy as np
import pandas as pd
import pytest

import wring_jax as wj
from benchmarks.baseline import normalised
from tests.audit.planted import planted

DATA = planted()
GALLERY = {"gallery": DATA.images, "labels": DATA.labels}


def encode(texts):
    return normalised(np.stack([np.random.default_rng(zlib.crc32(text.encode())).normal(size=32) for text in texts]))


@pytest.mark.parametrize(
    ("prompts", "words"),
    [(None, ["dark", "light"]), ({"dark": ["dim", "dusk"], "light": "noon"}, ["dim", "dusk", "noon"])],
)
def test_prism_mini_removes_the_groups_names_or_the_users_words(prompts, words):
    found = wj.fit(**GALLERY, debias="tone", method="prism-mini", prompts=prompts, model=encode).apply(DATA.queries)
    rows = encode(words)
    np.testing.assert_allclose(found, DATA.queries - DATA.queries @ np.linalg.pinv(rows) @ rows, atol=1e-5)


@pytest.mark.filterwarnings("ignore::wring_jax.WringWarning")
def test_roboshot_boosts_what_the_users_prompts_say_of_the_classes():
    # The classes' own vectors are half noise, and the prompts lie along the true axes.
    kinds = ["cat", "dog", "fox"]
    classes = dict(zip(kinds, DATA.axes[3:6] + 2 * DATA.axes[6:9], strict=True))

    def model(texts):
        return np.stack([DATA.axes[3 + kinds.index(t)] if t in kinds else DATA.axes[1 + ("dark" in t)] for t in texts])

    def accuracy(prompts):
        options = {"task": "kind", "classes": classes, "debias": "tone", "watch": [], "bootstraps": 2}
        summary = wj.classify(**GALLERY, **options, methods="roboshot", prompts=prompts, model=model).summary
        return summary["accuracy"].to_numpy()

    plain, helped = accuracy(None), accuracy(pd.DataFrame({"concept": "kind", "group": kinds, "prompt": kinds}))
    assert plain[1] == pytest.approx(plain[0], abs=0.002)
    assert helped[1] > plain[1] + 0.1


def test_bend_vlm_as_its_authors_run_it_takes_ten_neighbours_of_many_groups():
    authors, ten, usual = (
        wj.fit(**GALLERY, debias="kind", method=f"bend-vlm{setting}", model=encode).apply(["a pet"], model=encode)
        for setting in (":authors", ":neighbours=10", "")
    )
    np.testing.assert_array_equal(authors, ten)
    assert np.abs(authors - usual).max() > 1e-3


def test_a_method_that_edits_the_images_cannot_keep_a_concept():
    with pytest.raises(wj.InputError, match=r"sfid edits the images.*Leave out `keep`"):
        wj.run_audit(**GALLERY, queries=DATA.queries, debias="tone", keep="kind", methods="sfid")


def test_fit_refuses_an_edit_that_no_query_can_stand_for():
    with pytest.raises(wj.InputError, match="no query vector"):
        wj.fit(**GALLERY, debias="tone", method="trade-off", model=encode)
