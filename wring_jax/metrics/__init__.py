"""Measures of bias and utility. Undefined is NaN, never 0."""
