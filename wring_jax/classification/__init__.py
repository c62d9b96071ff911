"""The audit of zero-shot classification. It is the retrieval audit's loop and edits, with another measure."""
