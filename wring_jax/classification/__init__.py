"""The audit of zero-shot classification. It shares its request, evidence and provenance with that of retrieval."""
