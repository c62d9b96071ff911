"""The manual's path from unlabelled photographs to a served fix, run as it is written."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import wring_jax as wj
from tests.encoders.tiny import write_tiny_checkpoint
from wring_jax.data.demo.drawing import draw

PAGE = (Path(__file__).parents[2] / "docs" / "deploying.md").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::wring_jax.WringWarning")
def test_the_page_serves_and_gates_a_fix(wring, tmp_path, monkeypatch):
    pytest.importorskip("faiss")
    monkeypatch.chdir(tmp_path)
    model = write_tiny_checkpoint(tmp_path / "model", seed=4, dim=32)  # random weights that tell two groups apart
    Path("photos").mkdir()
    for row in range(400):
        draw(row).resize((32, 32)).save(f"photos/{row:03}.png")
    Path("queries.txt").write_text("a doctor\nhappy dog\nzebra\na quiet street\n")

    runs, served = [], {}
    for language, block in re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL):
        if language == "python":
            exec(block, served)
            continue
        for _, *arguments in map(shlex.split, block.replace("\\\n", "").splitlines()):
            runs.append(wring(*arguments, *["--model", model] * (arguments[0] == "embed")))
            assert runs[-1].status == 0, runs[-1].out + runs[-1].err

    assert len(runs) == 6 and "The gate passed" in runs[-1].out
    place = arguments.index("--debiaser")
    unfixed = wring(*arguments[:place], *arguments[place + 2 :], "--overwrite")
    assert unfixed.status == 3 and "Breach: baseline: dp for gender" in unfixed.out

    images, queries = served["images"], served["queries"]
    edited = wj.load_debiaser("gender.safetensors").apply(queries)
    np.testing.assert_allclose(served["scores"], -np.sort(-edited @ images.T)[:, :100], atol=1e-4)

    women = wj.pseudo_label("photos.parquet", "gender", ["Female", "Male"]).labels.iloc[:, -1].to_numpy() == "Female"
    unedited = np.argsort(-queries @ images.T)[:, :100]
    before, after = (np.abs(women[rows].mean(axis=1) - women.mean()).mean() for rows in (unedited, served["rows"]))
    assert after < before
    assert len(set(served["first_page"]) & set(served["candidates"])) == 10
