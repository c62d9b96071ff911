"""One query through each exported edit, in ONNX Runtime on one thread: 768 dimensions, with 2 and with 7 groups."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

import wring_jax as wj
from benchmarks.galleries import make_gallery
from benchmarks.ratios import seconds, show

METHODS = ("projection", "leace", "wring", "quantile")
ROWS, ROUNDS = 5000, 10


def measure(folder: Path, method: str, concept: str) -> None:
    debiaser = wj.fit(folder / "gallery.npy", labels=folder / "labels.csv", debias=concept, method=method, top_k=400)
    debiaser.export(path := folder / "edit.onnx", "onnx", overwrite=True, edit_named=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, queries = onnxruntime.InferenceSession(path, options), np.load(folder / "queries.npy")

    def run(query: np.ndarray) -> np.ndarray:
        return session.run(None, {"queries": query[None]})[0][0]

    ours, theirs = np.array(list(map(run, queries)), np.float64), debiaser.apply(queries).astype(np.float64)
    cosine = np.min(np.vecdot(ours, theirs) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1))
    assert cosine > 0.9999, cosine
    times = [1e3 * seconds(lambda query=query: run(query)) for _ in range(ROUNDS) for query in queries]
    detail = (
        f"median of {len(times):,}, 99th percentile {np.percentile(times, 99):.2f} ms; "
        f"file {path.stat().st_size / 1e6:.2f} MB; least cosine with apply {cosine:.7f}"
    )
    groups = len(debiaser.record["concepts"][concept])
    show(f"{method} with {groups} groups, ms for one query in ONNX Runtime", np.median(times), detail, at_most=1)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        make_gallery(Path(folder), ROWS)
        for concept in ("gender", "race"):
            for method in METHODS:
                measure(Path(folder), method, concept)


if __name__ == "__main__":
    main()
