"""CLIP and SigLIP in Flax NNX."""
