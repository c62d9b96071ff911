"""Embed the demo's drawn images, its queries and the vocabulary, and write the files that the package ships.

    python -m experiments.make_demo_data

Run it after changing the drawings or either set of queries. It needs SigLIP, takes a few minutes on two cores, and
writes three stores of float16, under 2 MB in all.
"""

from dataclasses import replace

import numpy as np

from wring_jax.data import demo
from wring_jax.embedding.pipeline import embed

SOURCES = {"gallery": demo.SOURCE, "queries": "queries:demo", "vocabulary": "queries:vocabulary"}

if __name__ == "__main__":
    for stem, source in SOURCES.items():
        store = embed(source, progress=True)
        replace(store, embeddings=store.embeddings.astype(np.float16)).save(demo.FOLDER / f"{stem}.parquet", True)
