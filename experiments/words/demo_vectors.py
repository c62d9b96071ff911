"""Rebuilds the word vectors that ship with the package, from sentence-transformers/all-MiniLM-L6-v2 (Apache-2.0).

Command: python -m experiments.words.demo_vectors
Cost: under a CPU-minute, and PyTorch.
Expected: wring_jax/words/io/wordlists/demo_vectors.npz, 4,000 words in 100 dimensions, under 1 MB.

Each word goes through the whole model alone, since its token table has no row for a word like "homemaker".
"""

from pathlib import Path

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from wring_jax import words
from wring_jax.words.io import wordlists

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SIZE, DIMENSIONS = 4_000, 100
LISTS = ("male_seeds", "female_seeds", "definitional_male", "definitional_female", "occupations", "nationalities")


def vocabulary() -> list[str]:
    """The model's most frequent whole words, then what the examples and the tests need."""
    lists = [*map(wordlists.word_list, LISTS), *(one for test in words.WEAT_TESTS.values() for one in test)]
    for example in words.EXAMPLES:
        lists += [*example.concept.groups, example.evaluation, example.other, *example.equalize]
    needed = {word.lower() for one in lists for word in one if " " not in word}
    known = [word for word in words.load(MODEL).words if word.isascii() and word.isalpha() and len(word) > 1]
    chosen = needed | set([word for word in known if word not in needed][: SIZE - len(needed)])
    return [word for word in known if word in chosen] + sorted(needed - set(known))


def encode(vocabulary: list[str]) -> np.ndarray:
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL).eval()
    rows = []
    for start in range(0, len(vocabulary), 256):
        tokens = tokenizer(vocabulary[start : start + 256], padding=True, return_tensors="pt")
        with torch.inference_mode():
            rows.append((model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]).sum(1).numpy())
    return np.concatenate(rows, dtype=np.float64)


if __name__ == "__main__":
    chosen = vocabulary()
    matrix = encode(chosen)
    matrix /= np.linalg.norm(matrix, axis=1, keepdims=True)
    matrix -= matrix.mean(axis=0)
    matrix = matrix @ np.linalg.svd(matrix, full_matrices=False)[2][:DIMENSIONS].T
    out = Path(wordlists.__file__).with_name("demo_vectors.npz")
    np.savez_compressed(out, words=np.array(chosen), matrix=matrix.astype(np.float16))
