"""The fastest audit that a user could assemble from libraries: FAISS's flat index, and concept-erasure for LEACE.

    python -m benchmarks.peer GALLERY.npy LABELS.csv QUERIES.npy DEBIAS TOP_K REPLICATES wring|leace

One index serves every replicate, whose reference rows are dropped from a longer list. The baseline is searched once.
It computes dp alone, and prints the seconds that the replicates took.
"""

import sys
import time

import faiss
import numpy as np

from benchmarks.baseline import gaps, held_out, normalised, read_labels, three_versions


def leace(queries: np.ndarray, rows: np.ndarray, codes: np.ndarray) -> list[np.ndarray]:
    import torch
    from concept_erasure import LeaceEraser

    eraser = LeaceEraser.fit(torch.from_numpy(rows), torch.nn.functional.one_hot(torch.from_numpy(codes)))
    return [queries - queries @ eraser.proj_left.numpy() @ eraser.proj_right.numpy()]


def wring(queries: np.ndarray, rows: np.ndarray, codes: np.ndarray) -> list[np.ndarray]:
    return three_versions(queries, np.stack([rows[codes == group].mean(axis=0) for group in range(codes.max() + 1)]))[
        1:
    ]


def main(gallery: str, labels: str, queries: str, debias: str, top_k: str, replicates: str, method: str) -> None:
    images, texts, k = normalised(np.load(gallery)), normalised(np.load(queries)), int(top_k)
    columns, edit = list(read_labels(labels, debias).values()), {"wring": wring, "leace": leace}[method]
    index, depth = faiss.IndexFlatIP(images.shape[1]), int(1.25 * k + 5 * k**0.5)
    index.add(images)
    unedited, dp = index.search(texts, depth)[1], []
    edit(texts, images[:2000], columns[0][:2000])  # imports are not part of a replicate
    start = time.perf_counter()
    for reference, target in held_out(len(images), int(replicates)):
        edited = np.concatenate(edit(texts, images[reference], columns[0][reference]))
        lists = np.concatenate([unedited, index.search(edited, depth)[1]])
        first = np.argsort(np.isin(lists, reference, kind="table"), axis=1, kind="stable")[:, :k]
        dp.append([gaps(np.take_along_axis(lists, first, axis=1), codes, target) for codes in columns])
    print(time.perf_counter() - start, *np.mean(dp, axis=0)[0].reshape(-1, len(texts)).mean(axis=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
