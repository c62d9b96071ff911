"""CLIP and SigLIP in Flax NNX."""

DEFAULT_MODEL = "google/siglip-base-patch16-224"
