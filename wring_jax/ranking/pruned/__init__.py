"""The engine for CPUs. Bounds prove that most rows cannot be in a top k, and NumPy sorts the rest."""
