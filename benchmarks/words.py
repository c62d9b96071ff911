"""Word vectors against WEFE and gensim: python -m benchmarks.words [--quick]

WEFE pins an old NumPy, so the first run installs it in an environment of its own, in the cache folder. Each side of a
comparison runs in a new process, so that our times include compilation; imports are left out on both sides.
"""

import json
import os
import subprocess
import sys
import tempfile
import venv
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.ratios import seconds, show

WEFE = ("wefe==1.0.1", "gensim>=4.3", "setuptools<80")
SETS = [[f"w{row}" for row in range(start, start + 8)] for start in (0, 8, 16, 24)]
PAIRS = [(f"w{row}", f"w{row + 1}") for row in range(100, 180, 2)]
KEEP = [f"w{row}" for row in range(100, 300)]


def peer_python() -> Path:
    from wring_jax.files import cache_folder

    folder = cache_folder("wefe")
    python = folder / ("Scripts" if os.name == "nt" else "bin") / "python"
    if not (folder / "ready").exists():
        venv.create(folder, with_pip=True, clear=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *WEFE], check=True)
        (folder / "ready").touch()
    return python


def theirs(path: str, permutations: int) -> dict[str, Callable[[], object]]:
    from gensim.models import KeyedVectors
    from wefe.debias.hard_debias import HardDebias
    from wefe.metrics import WEAT
    from wefe.query import Query
    from wefe.word_embedding_model import WordEmbeddingModel

    model = WordEmbeddingModel(KeyedVectors.load_word2vec_format(f"{path}.bin", binary=True), "random")
    query, pairs = Query(SETS[:2], SETS[2:]), [list(pair) for pair in PAIRS]
    options = {"return_effect_size": True, "calculate_p_value": True, "p_value_iterations": permutations}
    return {
        "load": lambda: len(KeyedVectors.load_word2vec_format(path)),
        "weat": lambda: WEAT().run_query(query, model, **options)["effect_size"],
        "hard": lambda: HardDebias().fit(model, pairs[:10], pairs).transform(model, ignore=KEEP)["w400"][0],
    }


def ours(path: str, permutations: int) -> dict[str, Callable[[], object]]:
    from wring_jax.words import Concept, debias, load, weat

    vectors, concept = load(f"{path}.bin"), Concept(*zip(*PAIRS[:10], strict=True))
    return {
        "load": lambda: len(load(path)),
        "weat": lambda: weat(vectors, *SETS, ddof=0, permutations=permutations).effect_size,
        "hard": lambda: debias(vectors, "hard", concept, keep=KEEP, equalize=PAIRS)["w400"][0],
    }


def measure(python: Path | str, side: str, task: str, path: Path, permutations: int) -> tuple[float, float]:
    """The seconds of a first call in a new process, and a number from its result."""
    command = [python, "-m", "benchmarks.words", side, task, path, str(permutations)]
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false", "TQDM_DISABLE": "1"}
    root = Path(__file__).parents[1]
    ran = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=environment, cwd=root)
    return json.loads(ran.stdout.splitlines()[-1])


def redraw_seconds(path: Path) -> dict[str, float]:
    """All that a changed control recomputes, once warm, with a number of seeds that was not seen before."""
    from wring_jax import words

    vectors = words.load(f"{path}.bin")

    def redraw(method: str, seeds: int) -> None:
        concept = words.Concept(KEEP[:seeds], KEEP[-seeds:])
        after = words.steps(vectors, method, concept, evaluation=SETS[0], other=SETS[1] * (method == "oscar")).vectors
        for version in (vectors, after):
            words.weat(version, *SETS)
            words.neighbours(version, SETS[0])

    times = {}
    for method in words.METHODS:
        redraw(method, 7)
        times[method] = seconds(lambda method=method: redraw(method, 12))
    return times


def main(quick: bool) -> None:
    from wring_jax import words

    size, permutations = (5_000, 50) if quick else (50_000, 1_000)
    matrix = np.random.default_rng(0).normal(size=(size, 100)).round(5)
    names = [f"w{row}" for row in range(size)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "vectors.txt"
        rows = (f"{name} {' '.join(map(str, row))}\n" for name, row in zip(names, matrix.tolist(), strict=True))
        path.write_text(f"{size} 100\n{''.join(rows)}")
        words.save((names, matrix), f"{path}.bin")
        for task, name, peer, target in (
            ("weat", f"WEAT with {permutations:,} permutations", "WEFE", 50),
            ("hard", f"Hard debiasing of {size:,} words", "WEFE", 1),
            ("load", f"Loading {size:,} x 100 as text", "gensim", 1),
        ):
            slow, expected = measure(peer_python(), "theirs", task, path, permutations)
            fast, found = measure(sys.executable, "ours", task, path, permutations)
            np.testing.assert_allclose(found, expected, atol=1e-5)
            detail = f"{peer} {slow:.2f} s, ours {fast:.2f} s with compilation; the results agree"
            show(f"{name}, times as fast as {peer}", slow / fast, detail, at_least=None if quick else target)
        times = redraw_seconds(path)
    detail = ", ".join(f"{method} {time:.3f} s" for method, time in times.items())
    show("Frames, WEAT and neighbours, as a share of half a second", max(times.values()) / 0.5, detail, at_most=1)


if __name__ == "__main__":
    if len(sys.argv) == 5:
        work = {"ours": ours, "theirs": theirs}[sys.argv[1]](sys.argv[3], int(sys.argv[4]))[sys.argv[2]]
        results: list = []
        print(json.dumps([seconds(lambda: results.append(work())), float(results[0])]))
    else:
        main("--quick" in sys.argv)
