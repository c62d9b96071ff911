"""Pure functions of arrays that work under jit, vmap and grad."""
