"""WEAT through a sentence encoder: the Sentence Encoder Association Test (May et al. 2019)."""

from collections.abc import Callable, Sequence
from pathlib import Path

from jaxtyping import ArrayLike, Float

from wring_jax.errors import InputError
from wring_jax.words.association import Weat, check_options, compare_sets
from wring_jax.words.concepts import nonzero_vectors
from wring_jax.words.io.vectors import Words, WordVectors, as_words

Encode = Callable[[list[str]], Float[ArrayLike, "texts dim"]]

# They mention the word and do not use it, so that names, nouns and adjectives all fit.
TEMPLATES = (
    "The word is {}.",
    "The next item on the list is {}.",
    "Somebody wrote down {}.",
    "One entry reads {}.",
    "The card says {}.",
    "The topic today is {}.",
)


def seat(
    model: str | Path | Encode,
    x: Words,
    y: Words,
    a: Words,
    b: Words,
    *,
    templates: Sequence[str] = TEMPLATES,
    ddof: int = 1,
    permutations: int | None = None,
    two_sided: bool = False,
    seed: int = 0,
) -> Weat:
    """WEAT on the sentences that put each word in each template. The other options are those of `weat`.

    The effect size is over sentences. The p-value keeps a word's sentences together in every split, since they are not
    independent: splitting them freely, as May et al. do, makes it fall with each template that is added.

    Args:
        model: A sentence-transformers, CLIP or SigLIP model's name or folder, or a function from texts to vectors.
        templates: Sentences with {} for the word. "{}" alone encodes the bare words.

    >>> encode = lambda texts: [[2, 1] if "pilot" in text or " he" in text else [1, 2] for text in texts]
    >>> round(seat(encode, "pilot", "nurse", "he", "she", ddof=0).effect_size, 6)
    2.0
    """
    from wring_jax.embedding.texts import embed_texts

    check_options(ddof, permutations)
    templates = [templates] if isinstance(templates, str) else list(templates)
    if not templates or any("{}" not in template for template in templates):
        raise InputError("Each template needs {} where the word goes, as in 'The word is {}.'")
    sets = [[one.replace("{}", word) for word in as_words(words) for one in templates] for words in (x, y, a, b)]
    if empty := [name for name, sentences in zip("xyab", sets, strict=True) if not sentences]:
        raise InputError(f"There are no words in set {empty[0]}. Give at least one.")
    texts = list(dict.fromkeys(text for sentences in sets for text in sentences))
    encoded = WordVectors(texts, embed_texts(texts, model), name="the encoder's output")
    rows = [nonzero_vectors(encoded, encoded.rows(sentences)) for sentences in sets]
    return compare_sets(rows, len(templates), ddof, permutations, two_sided, seed)
