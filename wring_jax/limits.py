"""Sizes past which input is refused at once. docs/limits.md lists them."""

from wring_jax.errors import InputError

IMAGE_PIXELS = 150_000_000
GROUPS = 200
NUMERIC_GROUPS = 50
QUERIES = 100_000
REPLICATES = 100_000
RESULT_ROWS = 200_000_000
GALLERY_ROWS = 100_000_000
DIMENSIONS = 16_384
# A reranker weighs every candidate for every place, so its time grows as the square of k.
RERANKED_DEPTH = 10_000


def check(count: int, limit: int, what: str, remedy: str) -> None:
    """Refuse `count` of `what` (a plural, with the file's name where there is one) past `limit`."""
    if count > limit:
        raise InputError(f"{count:,} {what}: the limit is {limit:,}. {remedy}")


def check_rows(rows: int, where: object) -> None:
    """Readers call this as soon as they know the count, before they allocate."""
    check(rows, GALLERY_ROWS, f"rows in {where}", "Audit a sample of them.")
