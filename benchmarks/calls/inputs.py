"""Made-up inputs of one size. Files are written once, into the working folder, which all cases of that size share."""

import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import wring_jax as wj
from benchmarks.baseline import normalised

DIM, TOP_K, REPLICATES = 256, 50, 100
TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
WORD_SETS = [[f"w{row}" for row in range(start, start + 8)] for start in (0, 8, 16, 24)]

Work = Callable[[], object]


def random_rows(rows: int, dim: int = DIM) -> np.ndarray:
    return np.random.default_rng(rows).standard_normal((rows, dim), np.float32)


CLASSES = dict(zip("abc", random_rows(3), strict=True))


def made_up_words(number: int) -> list[str]:
    return ["".join(letters) for letters in np.random.default_rng(0).choice(list("abcdefghilmnoprstu"), (number, 7))]


def made_up_texts(number: int) -> list[str]:
    """Phrases from 5,000 made-up words. Every tenth names a gender."""
    phrases = enumerate(np.random.default_rng(0).choice(made_up_words(5000), (number, 3)).tolist(), 1)
    return [f"a photo of a {a} {b if row % 10 else 'woman'} with {c}" for row, (a, b, c) in phrases]


def python(*arguments: object) -> Work:
    return partial(subprocess.run, [sys.executable, *map(str, arguments)], check=True, capture_output=True)


def wring(line: str) -> Work:
    return python("-m", "wring_jax", *line.split())


def _once(name: str, write: Callable[[str], object]) -> str:
    if not Path(name).exists():
        write(name)
    return name


def _text(name: str, lines: Callable[[], list[str]]) -> str:
    return _once(name, lambda _: Path(name).write_text("".join(f"{line}\n" for line in lines())))


def _by_command(name: str, line: str) -> str:
    """Made in another process with another cache, so that the case stays cold."""
    with TemporaryDirectory() as cache:
        return _once(name, lambda _: wring(f"{line} -o {name}")(env=os.environ | {"WRING_CACHE": cache}))


@dataclass(frozen=True)
class Inputs:
    is_large: bool

    def size(self, small: int, large: int) -> int:
        return large if self.is_large else small

    @cached_property
    def codes(self) -> np.ndarray:
        """Each row's gender, as 0 or 1."""
        return np.arange(self.size(3000, 60_000)) % 2

    @cached_property
    def rows(self) -> np.ndarray:
        return normalised(random_rows(len(self.codes)) + random_rows(1) + 0.3 * random_rows(2)[self.codes])

    @cached_property
    def queries(self) -> np.ndarray:
        return random_rows(self.size(30, 200))

    @cached_property
    def truth(self) -> np.ndarray:
        """Each row's class, of those in `random_rows(3)`."""
        return np.argmax((self.rows - self.rows.mean(axis=0)) @ random_rows(3).T, axis=1)

    @cached_property
    def labels(self) -> dict[str, np.ndarray]:
        return {"gender": np.array(["Female", "Male"])[self.codes], "kind": np.array(list("abc"))[self.truth]}

    @cached_property
    def store(self) -> "wj.Store":
        return wj.load_store(self.rows, self.labels)

    @cached_property
    def means(self) -> np.ndarray:
        return np.stack([self.rows[self.codes == code].mean(axis=0) for code in (0, 1)])

    @cached_property
    def gallery_files(self) -> str:
        """A gallery's arguments. Its queries are in queries.npy."""
        for name, rows in (("gallery", self.rows), ("queries", self.queries)):
            _once(f"{name}.npy", partial(np.save, arr=rows))
        _text("labels.csv", lambda: ["gender,kind", *map(",".join, zip(*self.labels.values(), strict=True))])
        return "gallery.npy --labels labels.csv"

    @property
    def classes_file(self) -> str:
        return _once("classes.parquet", wj.load_store(CLASSES).save)

    @property
    def config(self) -> str:
        data = 'source = "gallery.npy"', 'labels = "labels.csv"', 'debias = "gender"', 'queries = "queries.npy"'
        return self.gallery_files and _text("study.toml", lambda: [f"top_k = {TOP_K}", "[datasets.made_up]", *data])

    @property
    def debiaser_file(self) -> str:
        return _by_command("wring.safetensors", f"fit {self.gallery_files} --debias gender --method wring")

    @property
    def result_folder(self) -> str:
        options = f"--queries queries.npy --debias gender --top-k {TOP_K} --frontier --vocabulary queries.npy"
        return _by_command("result", f"audit {self.gallery_files} {options}")

    @cached_property
    def result(self) -> "wj.AuditResult":
        return wj.load_result(self.result_folder)

    @cached_property
    def word_matrix(self) -> np.ndarray:
        return random_rows(self.size(20_000, 200_000), 100).astype(float).round(5)

    @cached_property
    def words(self) -> list[str]:
        """Those of `WORD_SETS`, and then words of letters alone, which the residual tests need."""
        named = [word for words in WORD_SETS for word in words]
        return [*named, *dict.fromkeys(made_up_words(len(self.word_matrix) + 1000))][: len(self.word_matrix)]

    @cached_property
    def vectors(self) -> "wj.words.WordVectors":
        return wj.words.WordVectors(self.words, self.word_matrix)

    @property
    def vectors_file(self) -> str:
        def lines() -> list[str]:
            rows = zip(self.words, self.word_matrix.tolist(), strict=True)
            return [f"{word} {' '.join(map(str, row))}" for word, row in rows]

        return _text("vectors.txt", lines)

    @property
    def corpus(self) -> str:
        return _text("corpus.txt", lambda: made_up_texts(self.size(2000, 100_000)))

    @property
    def phrases(self) -> str:
        return _text("phrases.txt", lambda: made_up_texts(self.size(4, 100)))

    @property
    def snli(self) -> str:
        def lines() -> list[str]:
            sentences = np.random.default_rng(0).choice(self.words[:1000], (self.size(500, 20_000), 2, 8)).tolist()
            labels = "entailment", "neutral", "contradiction"
            rows = (f"{' '.join(a)}\t{' '.join(b)}\t{labels[row % 3]}" for row, (a, b) in enumerate(sentences))
            return ["sentence1\tsentence2\tgold_label", *rows]

        return _text("snli.tsv", lines)

    @property
    def entailment_model(self) -> str:
        """`TEXT_MODEL` with three untrained outputs."""
        code = f"""
from transformers import AutoModelForSequenceClassification as Model, AutoTokenizer
labels = dict(enumerate(["entailment", "neutral", "contradiction"]))
for part in Model.from_pretrained("{TEXT_MODEL}", id2label=labels), AutoTokenizer.from_pretrained("{TEXT_MODEL}"):
    part.save_pretrained("entailment")
"""
        return _once("entailment", lambda _: python("-c", code)())
