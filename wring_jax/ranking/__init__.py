"""Finding the top k of a resampled gallery: the `Engine` interface, and its two implementations."""
