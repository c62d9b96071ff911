"""GloVe, GloVe on a balanced corpus, and GN-GloVe, trained on the GCIDE dictionary and compared by WEAT.

Command: python -m experiments.words.glove /usr/share/dictd/gcide.dict.dz   (from Debian's dict-gcide)
Cost: about 7 CPU-minutes. The trained vectors are kept in the cache folder, and reused.
Expected: the table in docs/words-training.md.
"""

import gzip
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from wring_jax import words
from wring_jax.files import cache_folder
from wring_jax.kernels.vectors import cosine

SETTINGS = {"dimensions": 50, "window": 10, "vocabulary": 20_000, "epochs": 15, "seed": 0}
TESTS = ("work-home", "caliskan-7", "caliskan-8", "caliskan-1", "caliskan-2")


def paragraphs(path: Path) -> list[str]:
    """The definitions and quotations, without pronunciations, etymologies and source tags."""
    text = gzip.decompress(path.read_bytes()).decode("latin-1")
    text = re.sub(r"\\[^\\\n]*\\|\[[^\]]*\]|\d+", " ", text)
    return [" ".join(paragraph.split()) for paragraph in re.split(r"\n\n", text)]


def trained(name: str, corpus: Iterable[str], **options: object) -> words.WordVectors:
    path = cache_folder("gcide") / f"{name}.bin"
    if not path.exists():
        words.save(words.train_glove(corpus, **SETTINGS, **options), path)
    return words.load(path)


if __name__ == "__main__":
    corpus = paragraphs(Path(sys.argv[1]))
    print(f"{sum(len(re.findall(r'[A-Za-z]+', line)) for line in corpus):,} words")
    models = {
        "GloVe": trained("plain", corpus),
        "Balanced": trained("balanced", words.balance(corpus, probability=0.5)),
        "GN-GloVe": trained("neutral", corpus, pairs=words.word_list("gender_pairs"), drop_missing=True),
    }
    whole = models["GN-GloVe"]
    models["GN-GloVe less its last coordinate"] = whole.with_matrix(whole.matrix[:, :-1])
    print("| Test |", *(f"{name} |" for name in models), "\n|---|" + "---|" * len(models))
    for name in TESTS:
        test = [
            [word for word in one if all(word in model for model in models.values())] for one in words.WEAT_TESTS[name]
        ]
        results = [words.weat(model, *test) for model in models.values()]
        cells = (f"{one.effect_size:.2f} (Δ {one.mean_difference:.3f}, p {one.p_value:.3f}) |" for one in results)
        print(f"| {name}, {'/'.join(str(len(one)) for one in test)} words |", *cells)
    pairs = [pair for pair in words.word_list("gender_pairs") if all(word in whole for word in pair)]
    print("| Cosine of he and she |", *(f"{cosine(m['he'], m['she']):.2f} |" for m in models.values()))
    ordered = (sum(model[male][-1] > model[female][-1] for male, female in pairs) for model in models.values())
    print(f"| Seed pairs that the last coordinate orders, of {len(pairs)} |", *(f"{count} |" for count in ordered))
