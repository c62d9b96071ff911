"""The tutorial's inference table: an entailment model for each debiased copy of GloVe, and the probe on each.

Command: python -m experiments.words.inference_table glove.6B.100d.txt --train FILE... --test FILE
         (the files are SNLI's, or any in their layout)
Cost: about 7 CPU-minutes for 18,000 training pairs, and in proportion for more.
Expected: the table in docs/words-results.md.
"""

import argparse
import sys

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.metrics import f1_score

from experiments.words.weat_table import debiased, row
from wring_jax import words
from wring_jax.words.io.snli import LABELS

METHODS = ("LP", "HD", "INLP", "OSCaR", "WRING")
SAMPLE = 10_000


def measure(vectors: words.WordVectors, train: list, test: list, epochs: int, seed: int) -> dict[str, float]:
    model = words.train_entailment(vectors, train, epochs=epochs, seed=seed)
    truth, guess = [LABELS.index(label) for *_, label in test], model(test).argmax(axis=1)
    known = [word for word in words.word_list("occupations") if word in vectors]
    probe = words.nli_probe(model, words.Templates(premises=known), sample=SAMPLE, progress=False).scores()
    return {
        "Net neutral": probe["net_neutral"].value,
        "Fraction neutral": probe["fraction_neutral"].value,
        "Test accuracy": float(np.mean(guess == truth)),
        "Test F1": f1_score(truth, guess, average="macro"),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("glove")
    parser.add_argument("--train", nargs="+", required=True)
    parser.add_argument("--test", required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()
    train, test = [pair for path in arguments.train for pair in words.read_snli(path)], words.read_snli(arguments.test)
    glove = words.load(arguments.glove, limit=50_000)
    # Every method starts from unit rows, so the baseline gets them too.
    versions = {"None": glove.with_matrix(glove.matrix / np.linalg.norm(glove.matrix, axis=1, keepdims=True))}
    versions |= {name: vectors for name, vectors in debiased(glove).items() if name in METHODS}
    found = {}
    for name, vectors in versions.items():
        found[name] = pd.DataFrame(
            [measure(vectors, train, test, arguments.epochs, seed) for seed in range(arguments.seeds)]
        )
        print(name, found[name].round(3), sep="\n", file=sys.stderr)

    print(f"{len(train):,} pairs to train on, {len(test):,} to test. Means and deviations of {arguments.seeds} seeds:")
    row("", *found)
    for name in found["None"]:
        row(name, *(f"{runs[name].mean():.3f} ± {runs[name].std():.3f}" for runs in found.values()))
    # A seed fixes the first weights and the order of the batches, so runs of one seed are paired.
    tests = [stats.ttest_rel(found[name]["Net neutral"], found["None"]["Net neutral"]) for name in METHODS]
    row("Gain in net neutral, 95%", "", *("{:.3f} to {:.3f}".format(*one.confidence_interval()) for one in tests))
