"""The exact top k and counts over it: a C++ kernel on a CPU, and plain JAX elsewhere."""
