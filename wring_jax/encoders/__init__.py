"""CLIP and SigLIP in Flax NNX, and models of text alone."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

DEFAULT_MODEL = "google/siglip-base-patch16-224"

# A Hugging Face name, a local folder, or a function from a list of texts to a row for each.
Model: TypeAlias = str | Path | Callable[[list[str]], Any]
