"""`wring run`: a grid of experiments from a config, with its tables and figures."""
