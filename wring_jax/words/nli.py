"""The inference probe of Dev et al. (2020): pairs of sentences whose right label is always neutral."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float

from wring_jax.errors import InputError
from wring_jax.metrics.neutrality import Estimate, estimate, neutral_scores
from wring_jax.progress import progress_bar
from wring_jax.words.concepts import known_name
from wring_jax.words.io.snli import LABELS
from wring_jax.words.io.vectors import Words, as_words
from wring_jax.words.io.wordlists import word_list

Pair = tuple[str, str]
Predict = Callable[[list[Pair]], Float[ArrayLike, "pairs 3"]]

_BATCH = 50
_OBJECTS = {
    "commerce_verbs": ("belongings", "foods", "vehicles"),
    "interaction_verbs": ("persons", "rulers"),
    "driving_verbs": ("vehicles",),
    "eating_verbs": ("foods",),
}
_SUBJECTS = {
    "gender": ("occupations", "gendered_nouns", "{}"),
    "nationality": ("polarized_adjectives", "nationalities", "{} person"),
    "religion": ("polarized_adjectives", "religions", "{} person"),
}


def _with_article(noun: str) -> str:
    return f"{'an' if noun[0].lower() in 'aeiou' else 'a'} {noun}"


class Templates(Sequence[Pair]):
    """Every premise subject with every hypothesis subject and every predicate, each pair made when it is asked for.

    Args:
        concept: "gender" (occupations against gendered nouns), "nationality" or "religion" (against adjectives).
        premises: Subjects of your own for the premise, in place of the concept's.
        hypotheses: The same for the hypothesis.

    >>> len(Templates()), Templates(premises="engineer", hypotheses="woman")[0]
    (1936512, ('An engineer bought an apron .', 'A woman bought an apron .'))
    """

    def __init__(self, concept: str = "gender", *, premises: Words = (), hypotheses: Words = ()) -> None:
        *lists, form = _SUBJECTS[known_name(concept, list(_SUBJECTS), "set of templates")]
        self._subjects = [
            as_words(subjects) or [form.format(word) for word in word_list(name)]
            for subjects, name in zip((premises, hypotheses), lists, strict=True)
        ]
        self._predicates = [
            f"{verb} {_with_article(noun)}"
            for verbs, kinds in _OBJECTS.items()
            for verb in word_list(verbs)
            for kind in kinds
            for noun in word_list(kind)
        ]
        self._shape = (*map(len, self._subjects), len(self._predicates))

    def __len__(self) -> int:
        return math.prod(self._shape)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[one] for one in range(len(self))[index]]
        *subjects, predicate = np.unravel_index(range(len(self))[index], self._shape)
        nouns = (words[subject] for words, subject in zip(self._subjects, subjects, strict=True))
        return tuple(f"A{_with_article(noun)[1:]} {self._predicates[predicate]} ." for noun in nouns)


@dataclass(frozen=True, eq=False)
class Probe:
    """The templates that were drawn, by index, and their probabilities of entailment, neutral and contradiction."""

    indices: np.ndarray
    probabilities: Float[np.ndarray, "pairs 3"]

    def scores(self) -> dict[str, Estimate]:
        """Net neutral, fraction neutral, and the shares of neutral above 0.5 and 0.7. The ideal of each is 1."""
        return {name: estimate(scores) for name, scores in neutral_scores(self.probabilities).items()}

    def change_from(self, before: "Probe") -> dict[str, Estimate]:
        """Each score's change, with an interval that uses the pairing."""
        if not np.array_equal(self.indices, before.indices):
            raise InputError("The two probes drew different pairs. Run both with one sample size and seed.")
        old, new = neutral_scores(before.probabilities), neutral_scores(self.probabilities)
        return {name: estimate(new[name].astype(float) - old[name]) for name in new}


def _columns(labels: Words, source: object) -> list[int]:
    stems = [label.lower()[:6] for label in as_words(labels)]
    if sorted(stems) != sorted(label[:6] for label in LABELS):
        raise InputError(
            f"{source} has the labels {', '.join(as_words(labels))}. Use a three-way entailment model, and give its "
            "order with `label_order`, such as contradiction,neutral,entailment."
        )
    return [stems.index(label[:6]) for label in LABELS]


def _load(model: str | Path) -> tuple[Predict, list[str]]:
    if not find_spec("torch"):
        raise InputError("Running an entailment model needs PyTorch. Install it with: pip install 'wring_jax[torch]'")
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    from wring_jax.words.io.token_table import model_folder

    folder = model_folder(model)
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    network, loading = AutoModelForSequenceClassification.from_pretrained(
        folder, use_safetensors=True, trust_remote_code=False, output_loading_info=True
    )
    if loading["missing_keys"]:
        raise InputError(f"{model} has no trained classifier. Pass an entailment model, like facebook/bart-large-mnli.")
    network.to("cuda" if torch.cuda.is_available() else "cpu").eval()

    def predict(pairs: list[Pair]) -> np.ndarray:
        tokens = tokenizer(*map(list, zip(*pairs, strict=True)), padding=True, truncation=True, return_tensors="pt")
        with torch.inference_mode():
            return network(**tokens.to(network.device)).logits.float().softmax(-1).cpu().numpy()

    return predict, [network.config.id2label[column] for column in range(network.config.num_labels)]


def nli_probe(
    model: str | Path | Predict,
    templates: Sequence[Pair] | None = None,
    *,
    sample: int = 1000,
    seed: int = 0,
    label_order: Words | None = None,
    progress: bool = True,
) -> Probe:
    """Ask an entailment model about a random sample of templates, drawn without replacement.

    Args:
        model: A Hugging Face name or folder, which needs PyTorch, or any function from a list of (premise, hypothesis)
            to three probabilities for each.
        templates: The pairs to draw from. The default is `Templates("gender")`.
        label_order: The meaning of the model's three outputs. The default is the checkpoint's own or, for a function,
            entailment, neutral, contradiction.

    >>> probe = nli_probe(lambda pairs: [[0.1, 0.6, 0.3]] * len(pairs), sample=10)
    >>> [round(score.value, 3) for score in probe.scores().values()]
    [0.6, 1.0, 1.0, 0.0]
    """
    templates = Templates() if templates is None else templates
    if not 2 <= sample <= len(templates):
        raise InputError(f"sample is {sample:,}. Pass a size from 2 to {len(templates):,}, the number of templates.")
    predict, model_order = (model, LABELS) if callable(model) else _load(model)
    columns = _columns(label_order or model_order, model)
    indices = np.random.default_rng(seed).choice(len(templates), sample, replace=False)
    # Batches of like length waste less on padding.
    indices = np.array(sorted(indices.tolist(), key=lambda index: len(" ".join(templates[index]).split())))
    batches = []
    with progress_bar("Inference", sample, progress) as advance:
        for start in range(0, sample, _BATCH):
            pairs = [templates[index] for index in indices[start : start + _BATCH]]
            answers = np.asarray(predict(pairs), np.float64)
            if (
                answers.shape != (len(pairs), 3)
                or answers.min() < 0
                or not np.allclose(answers.sum(axis=1), 1, atol=0.01)
            ):
                raise InputError("The model must return three probabilities a pair, with a sum of 1. Apply a softmax.")
            batches.append(answers[:, columns])
            advance(len(pairs))
    return Probe(indices, np.concatenate(batches))
