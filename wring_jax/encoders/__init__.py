"""CLIP and SigLIP in Flax NNX, and models of text alone."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

DEFAULT_MODEL = "google/siglip-base-patch16-224"


class InMemory(ABC):
    """A model whose weights may differ from those in its files."""

    @abstractmethod
    def _snapshot(self) -> Any:
        """The `Encoder` that the model is now, under a revision that names its present weights."""


# A Hugging Face name, a local folder, a loaded model, or a function from a list of texts to a row for each.
Model: TypeAlias = str | Path | InMemory | Callable[[list[str]], Any]
