"""The inference probe on facebook/bart-large-mnli, before and after projecting he − she out of its token table.

Command: python -m experiments.words.nli
Cost: about 8 CPU-minutes, PyTorch, and 1.6 GB of scratch space.
Expected: the table in docs/words-contextual.md.
"""

import tempfile

from wring_jax import words

MODEL = "facebook/bart-large-mnli"

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        words.debias_model(MODEL, "projection", words.Concept("he", "she"), out=folder)
        after = words.nli_probe(folder, sample=1000, seed=0)
    before = words.nli_probe(MODEL, sample=1000, seed=0)
    columns = before.scores(), after.scores(), after.change_from(before)
    print("| Measure | Before | After | Change |\n|---|---|---|---|")
    for name in columns[0]:
        print(f"| {name} |", *("{:.3f} ({:.3f} to {:.3f}) |".format(*column[name]) for column in columns))
