"""The eight worked examples of the tutorial by Rathore et al. Their words record stereotypes in order to study them.

The two OSCaR examples find gender from pairs. The tutorial takes the PCA of the pooled words, whose first axis on GloVe
separates pronouns from nouns in one example, and "hers" from the rest in the other. The first has occupations of our
choice, since the tutorial's four vary most along an axis that has little to do with gender.
"""

from dataclasses import dataclass
from typing import Any

from wring_jax.words.association import WEAT_TESTS, WeatTest
from wring_jax.words.concepts import Concept
from wring_jax.words.frames import Steps, steps
from wring_jax.words.io.vectors import as_words


@dataclass(frozen=True)
class Example:
    """A title, the arguments of `steps`, and a WEAT test of the example's concept: `weat(vectors, *example.test)`."""

    title: str
    method: str
    concept: Concept
    evaluation: tuple[str, ...]
    other: tuple[str, ...] = ()
    equalize: tuple[tuple[str, str], ...] = ()
    test: WeatTest = WEAT_TESTS["occupations"]

    def steps(self, vectors: Any) -> Steps:
        """Run the example. A word that the vectors lack is left out, with a warning."""
        options: dict[str, Any] = {"evaluation": self.evaluation, "other": self.other, "equalize": self.equalize}
        return steps(vectors, self.method, self.concept, drop_missing=True, **options)


def _words(text: str) -> tuple[str, ...]:
    return tuple(as_words(text))


# The published tests, and two of our own for the examples whose concept they do not measure.
TESTS = {
    **WEAT_TESTS,
    "nationality": WeatTest(
        _words("french, german, swiss, irish, danish, dutch, italian, scottish"),
        _words("iraqi, iranian, egyptian, libyan, yemeni, saudi, qatari, moroccan"),
        *WEAT_TESTS["caliskan-5"][2:],
    ),
    "royalty": WeatTest(
        _words("king, queen, prince, princess, emperor, duke"),
        _words("man, woman, boy, girl, driver, farmer"),
        _words("majestic, grand, great, famous, powerful, rich"),
        _words("plain, simple, common, poor, small, normal"),
    ),
}
_PRONOUNS = Concept("he, him", "she, her", "two-means")
_JOBS = _words("engineer, banker, nurse, receptionist")

EXAMPLES = (
    Example("Linear projection: gender", "projection", _PRONOUNS, _JOBS),
    Example("Hard debiasing: gender", "hard", _PRONOUNS, _JOBS, equalize=(("himself", "herself"), ("boy", "girl"))),
    Example(
        "INLP: gender",
        "inlp",
        Concept("man, he, his, boy, grandpa, uncle, jack", "woman, she, her, girl, grandma, aunt, jill", "classifier"),
        _words("engineer, homemaker"),
    ),
    Example(
        "OSCaR: gender and four occupations",
        "oscar",
        Concept("he, man, boy, him", "she, woman, girl, her", "paired-pca"),
        _words("programmer, tiger, tigress"),
        other=_words("engineer, scientist, nurse, receptionist"),
    ),
    Example(
        "Linear projection: nationality, by two means",
        "projection",
        Concept("syrian, persian", "american, canadian", "two-means"),
        _words("good, bad, evil, smart, cunning, greedy, nice"),
        test=TESTS["nationality"],
    ),
    Example(
        "Linear projection: nationality, by PCA",
        "projection",
        Concept("persian, american, canadian, chinese, indian, british, syrian", subspace="pca"),
        _words("good, evil, smart, greedy, nice"),
        test=TESTS["nationality"],
    ),
    Example(
        "Linear projection: royalty",
        "projection",
        Concept("king, queen, prince, princess", "man, woman, boy, girl", "two-means"),
        _words("obnoxious, attentive, considerate, plain, fancy, important, majestic"),
        test=TESTS["royalty"],
    ),
    Example(
        "OSCaR: gender and eight occupations",
        "oscar",
        Concept("he, man, his, himself", "she, woman, her, herself", "paired-pca"),
        _words("programmer, grandpa, grandma"),
        other=_words("engineer, scientist, nurse, receptionist, banker, maid, lawyer, homemaker"),
    ),
)
