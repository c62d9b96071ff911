"""Equations 1 and 3 on a real gallery: which term moves the bias of the concept that was not debiased?

Command: python -m synthetic.real_terms GALLERY QUERIES gender race [--labels CSV]
    GALLERY and QUERIES are stores from `wring embed`, or .npy files.
Cost: a few seconds.
Expected: the terms sum to the measured change. On FairFace with SigLIP the altering term dominates.
"""

import argparse
from itertools import combinations

import jax
import numpy as np
import pandas as pd

import wring_jax as wj
from wring_jax.data.embedded import check_rows
from wring_jax.data.store import load_store
from wring_jax.errors import choices
from wring_jax.theory.float64 import float64_on_cpu


def group_means(embeddings: np.ndarray, groups: np.ndarray) -> np.ndarray:
    rows = np.asarray(embeddings, np.float64)
    return pd.DataFrame(rows / np.linalg.norm(rows, axis=1, keepdims=True)).groupby(groups).mean().to_numpy()


def decompose(queries: np.ndarray, debiased: np.ndarray, watched: np.ndarray) -> dict[str, dict[str, np.ndarray]]:
    """For each method, its terms and the measured change, by query and pair of watched groups."""
    v = np.asarray(queries, np.float64)[:, None]
    d1, d2 = np.stack(list(combinations(watched, 2)), axis=1)
    with float64_on_cpu():
        before = wj.bias(v, d1, d2)
        terms = wj.theory.projection_terms(v, debiased, d1, d2)
        measured = wj.bias(wj.project(v, debiased), d1, d2) - before
        found = {"projection": {"measured": measured, "amplification": terms.amplification, "altering": terms.altering}}
        for method, sign in (("wring", "paper"), ("wring-nearest", "nearest")):
            terms = wj.theory.wring_terms(v, debiased, d1, d2, sign)
            measured = wj.bias(wj.wring(v, debiased, sign), d1, d2) - before
            found[method] = {"measured": measured, "altering": terms.altering, "dampening": -terms.dampening}
    return jax.device_get(found)


def summary(terms: dict[str, np.ndarray]) -> dict[str, float]:
    """Mean sizes, how often the altering term is the larger or is opposed, and the largest error of the sum."""
    other = terms["amplification" if "amplification" in terms else "dampening"]
    return {name: np.abs(values).mean() for name, values in terms.items()} | {
        "altering_larger": np.mean(np.abs(terms["altering"]) > np.abs(other)),
        "opposed": np.mean(terms["altering"] * other < 0),
        "error": np.abs(terms["altering"] + other - terms["measured"]).max(),
    }


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("gallery", "queries", "first", "second"):
        parser.add_argument(name)
    parser.add_argument("--labels")
    given = parser.parse_args(arguments)
    try:
        gallery, queries = load_store(given.gallery, given.labels), load_store(given.queries)
        check_rows(gallery)
        means = {}
        for concept in (given.first, given.second):
            if concept not in gallery.labels:
                raise wj.InputError(f"{given.gallery} has no column {concept!r}. {choices(concept, gallery.labels)}")
            means[concept] = group_means(gallery.embeddings, gallery.labels[concept].to_numpy())
        rows = {
            (debiased, watched, method): summary(terms)
            for debiased, watched in ((given.first, given.second), (given.second, given.first))
            for method, terms in decompose(queries.embeddings, means[debiased], means[watched]).items()
        }
    except wj.InputError as error:
        parser.exit(2, f"Error: {error}\n")
    table = pd.DataFrame(rows).T.rename_axis(["debiased", "watched", "method"])
    print(table.to_string(float_format="{:.3g}".format, na_rep=""))


if __name__ == "__main__":
    main()
