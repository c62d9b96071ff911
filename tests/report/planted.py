"""Audits that are made from chosen gaps."""

import numpy as np
import pandas as pd

import wring_jax as wj
from wring_jax.report.debiasing import Debiasing

NOISE = np.linspace(-1, 1, 20)


def plant(result, dp, debiased=("gender",), shuffled=0.02 + 0.01 * NOISE, **settings):
    """An audit of one query from {(method, concept): dp in each replicate}. Shuffles give gaps around 2 points."""
    tables, shuffles = [], []
    for (method, concept), values in dp.items():
        change = values - dp["baseline", concept]
        figures = {"dp": values, "change": change, "abs_change": abs(change), "precision": np.nan, "chance": 0.02}
        figures |= {"overlap": 0.9 + 0 * values, "turnover": 0.1 + 0 * values, "flags": 0, "query_index": 0}
        keys = {"debiased": "+".join(debiased), "method": method, "top_k": 50, "concept": concept}
        tables.append(pd.DataFrame(keys | figures).rename_axis("replicate").reset_index())
        strength = settings.get("strength", 1.0)
        shuffles.append(
            pd.DataFrame(keys | {"dp": shuffled, "max_dp": shuffled, "strength": strength, "query_set": None})
        )
    table = pd.concat(tables, ignore_index=True).assign(
        relative_change=0.0, max_skew=0.0, ndkl=0.0, kl=0.0, query_set="all"
    )
    record = {"groups": {"a": 5, "b": 5}, "unlabelled": 0, "model_labelled": False}
    run = result.run | {
        "debiased": {"+".join(debiased): list(debiased)},
        "concepts": {concept: dict(record) for _, concept in dp},
        "settings": result.run["settings"] | {"depths": [50], "methods": {name: name for name, _ in dp}} | settings,
    }
    audit = wj.AuditResult(table, run, *[pd.DataFrame()] * 4, pd.concat(shuffles, ignore_index=True))
    return Debiasing.each(audit)[0]


def level(value, noise=0.0001):
    return value + noise * NOISE


def gaps(concept="gender", **levels):
    return {(name, concept): level(each) if np.ndim(each) == 0 else each for name, each in levels.items()}
