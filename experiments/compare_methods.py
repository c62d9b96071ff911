"""Every retrieval method on FairFace and Fashion: the tables of docs/methods.md.

    python -m experiments.compare_methods FAIRFACE FASHION [--labels FAIRFACE.csv STYLES.csv]

The two galleries are stores, data folders, or .npy files with --labels. It takes about ten minutes on two cores once
they are embedded. Expect `tuned` to leave the least bias on FairFace, at no more side effect than `wring`.
"""

import argparse
import time
import warnings
from typing import Any

import pandas as pd

import wring_jax as wj
from wring_jax.cli.startup import start_jax

METHODS = "projection wring wring-nearest difference wring:nearest wring:text wring:query-text orth-cali bend-vlm"
METHODS += " sfid inlp leace tuned oracle"
SLOW = {"sfid": 5, "inlp": 20}


def row(method: str, faces: dict[str, Any], products: dict[str, Any]) -> dict[str, Any]:
    options = {"methods": method, "bootstraps": SLOW.get(method, 100)}
    start = time.perf_counter()
    people = wj.run_audit(**faces, **options, debias=["gender", "race"]).summary
    seconds = (time.perf_counter() - start) / options["bootstraps"] * 100
    summaries = {"FairFace": people, "Fashion": wj.run_audit(**products, **options, debias="gender").summary}
    figures = {}
    for data, summary in summaries.items():
        for debiased, rows in summary[summary["method"] == method].groupby("debiased"):
            own, other = rows[rows["concept"] == debiased].iloc[0], rows[rows["concept"] != debiased]
            found = [own["dp"], other["abs_change"].mean(), own["overlap"], own["precision"]]
            figures[f"{data}, {debiased}"] = " / ".join(f"{100 * value:.2f}" for value in found if value == value)
    return {"method": method, **figures, "seconds": round(seconds)}


def relevance(products: dict[str, Any]) -> pd.DataFrame:
    """Precision at 50 of `wring` and `tuned`, and the query on which `tuned` does worst against `wring`."""
    result = wj.run_audit(**products, debias=["colour", "season", "gender"], methods="wring,tuned")
    table = result.by("query").query("debiased == concept")
    table = 100 * table.pivot(index=["debiased", "query"], columns="method", values="precision")
    gaps = (table["tuned"] - table["wring"]).groupby("debiased")
    return table.groupby("debiased").mean().assign(worst=gaps.min(), query=gaps.idxmin().str[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("galleries", nargs=2)
    parser.add_argument("--labels", nargs=2, default=[None, None])
    arguments = parser.parse_args()
    start_jax()
    warnings.simplefilter("once", wj.WringWarning)
    first, second = ({"gallery": g, "labels": t} for g, t in zip(arguments.galleries, arguments.labels, strict=True))
    faces = first | {"queries": "queries:people", "watch": [], "top_k": 400}
    products = second | {"queries": "queries:products", "watch": ["colour", "season"], "top_k": 50}
    print(relevance(products).round(1).to_string(), flush=True)
    print("dp / abs_change of the other concepts / overlap / precision, in points; seconds for FairFace")
    for method in ["baseline", *METHODS.split()]:
        print(" | ".join(f"{name}: {value}" for name, value in row(method, faces, products).items()), flush=True)


if __name__ == "__main__":
    main()
