"""Comparing names as people type them."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np


def label_key(label: str) -> str:
    """What two spellings of one label share.

    >>> label_key(" East  ASIAN. "), label_key("1.0"), label_key("2.50E-01")
    ('east asian', '1', '0.25')
    """
    key = " ".join(unicodedata.normalize("NFKC", label).casefold().replace("−", "-").split())
    if re.fullmatch(r"-?\d(\.\d+)?e[+-]\d\d", key):  # as a spreadsheet or numpy.savetxt writes it; 1E1 may be a code
        return np.format_float_positional(float(key), trim="-")
    return re.sub(r"^(-?\d+)\.0+$", r"\1", key.removesuffix(".") or key)


def natural_key(name: str) -> str:
    """A sort key that puts 10 after 9."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def tidy(text: str) -> str:
    """`text` with single spaces, and with accents composed, as macOS may not leave them."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def column_key(name: object) -> str:
    """What two spellings of one column's name share.

    >>> column_key("Sub_Category ") == column_key("subCategory")
    True
    """
    return re.sub(r"[\s_-]+", "", label_key(str(name)))


def some(names: list[str], most: int = 5) -> str:
    """The first few of `names`, for a message."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def listed(names: str | Sequence[str] | None) -> list[str]:
    """Names from a list, or from one text with commas."""
    return [name.strip() for name in (names.split(",") if isinstance(names, str) else names or ()) if name.strip()]
