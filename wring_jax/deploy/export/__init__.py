"""A debiaser in forms that run without JAX."""
