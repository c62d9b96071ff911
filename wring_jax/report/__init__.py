"""Tables, figures and pages from result records."""
