"""How long the explorer takes, once warm, from a change of a control to the new view in Chromium.

    python -m benchmarks.explorer [ARGUMENTS OF wring explore]

With no arguments it makes 50,000 word vectors of 100 dimensions and a gallery of 3,221 images. Your own gallery needs
--queries, so that the model's time is left out. The ratio is the slowest control's time over half a second.
"""

import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import wring_jax as wj
from benchmarks.ratios import show
from tests.explorer.driving import choose, enter, explorer, laptop, press, slide

TARGET = 0.5
REPEATS = 3
_TEXT = "element.shadowRoot.querySelector('.bk-clearfix').textContent"


def make_data(folder: Path) -> list[object]:
    rng, words, (gallery, queries) = np.random.default_rng(0), wj.words.demo_vectors(), wj.load_demo()
    names = [*words.words, *(f"word{number}" for number in range(50_000 - len(words)))]
    matrix = rng.normal(size=(len(names), 100))
    matrix[: len(words)] = words.matrix @ rng.normal(size=(words.matrix.shape[1], 100))
    wj.words.save((names, matrix), folder / "words.bin")
    rows = rng.integers(len(gallery), size=3221)
    noisy = gallery.embeddings[rows] + 0.05 * rng.normal(size=(len(rows), gallery.embeddings.shape[1]))
    labels = gallery.labels.iloc[rows].reset_index(drop=True)
    wj.Store(gallery.ids[rows], noisy, labels, source=gallery.source).save(folder / "gallery.parquet")
    queries.save(folder / "queries.parquet")
    return [folder / "gallery.parquet", folder / "words.bin", "--queries", folder / "queries.parquet"]


def measure(page: Any, panel: str, change: Callable[[int], object], states: int = 2) -> float:
    """The median time until `panel` reads otherwise, for the slowest of the states, after one pass to warm up."""
    element = page.locator(f".{panel}").element_handle()
    times: list[list[float]] = [[] for _ in range(states)]
    for turn in range(1, (REPEATS + 1) * states + 1):
        before, start = element.evaluate(f"element => {_TEXT}"), time.perf_counter()
        change(turn % states)
        page.wait_for_function(f"([element, before]) => {_TEXT} != before", arg=[element, before])
        times[turn % states].append(time.perf_counter() - start)
    return max(statistics.median(each[1:]) for each in times)


def views(page: Any) -> dict[str, dict[str, tuple]]:
    """For each view and control: the panel that it changes, how to put it in a state, and how many states to try."""
    image_methods, word_methods = ["wring", "projection", "leace", "tuned"], ["projection", "hard", "inlp", "wring"]
    return {
        "Images": {
            "query": ("results", lambda state: choose(page, "listed", index=state)),
            "concept": ("results", lambda state: choose(page, "concept", index=state)),
            "method": ("results", lambda state: choose(page, "method", image_methods[state]), 4),
            "strength": ("results", lambda state: slide(page, "strength", ["ArrowRight", "ArrowLeft"][state])),
        },
        "Words": {
            "step": ("caption", lambda state: press(page, ["Back", "Next"][state])),
            "seeds": ("weat", lambda state: enter(page, "first", ["he, him", "he, man"][state])),
            "method": ("weat", lambda state: choose(page, "method", word_methods[state]), 4),
            "word": ("neighbours", lambda state: choose(page, "word", index=state + 1)),
            "example": ("weat", lambda state: choose(page, "example", index=state), 8),
        },
        "Geometry": {
            "ω": ("equations", lambda state: slide(page, "omega", ["ArrowRight", "ArrowLeft"][state])),
            "angle": ("equations", lambda state: slide(page, "angle", ["ArrowRight", "ArrowLeft"][state])),
        },
    }


def main() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # so that the server heeds Ctrl-C in a background job too
    with (
        tempfile.TemporaryDirectory() as folder,
        explorer(*(sys.argv[1:] or make_data(Path(folder)))) as address,
        laptop() as page,
    ):
        page.goto(address)
        for view, controls in views(page).items():
            press(page, view)
            page.locator(".output table:visible").first.wait_for()
            times = {name: measure(page, *control) for name, control in controls.items()}
            detail = ", ".join(f"{name} {seconds:.2f} s" for name, seconds in times.items())
            show(f"{view}: slowest update over {TARGET} s", max(times.values()) / TARGET, detail, at_most=1)


if __name__ == "__main__":
    main()
