"""The known defects of public data sets, as they are downloaded and passed around."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from wring_jax.data.names import column_key
from wring_jax.errors import InputError, file_name, warn

TEXT = pd.StringDtype("pyarrow", na_value=np.nan)
FAIRFACE_AGES = ("0-2", "3-9", "10-19", "20-29", "30-39", "40-49", "50-59", "60-69", "more than 70")

# What spreadsheets make of two of those bands, by locale. ISO dates come from .xlsx cells.
_AGES_AS_DATES = {
    "3-9": r"0?3[-. ]+sept?\.?|sept?-0?3|0?9-mar|mar-0?9|\d{4}-(03-09|09-03)|0?(3/0?9|9/0?3)/\d{2,4}",
    "10-19": r"o[ck]t[-. ]+19|19-oct|2019-10-01|\d{4}-10-19|(10/0?1|0?1/10)/2019|10/19/\d{2,4}",
}


def mend_ages(frame: pd.DataFrame, where: str) -> pd.DataFrame:
    """Turn dates back into FairFace's age bands, in an `age` column that holds others of its bands."""
    for column in (name for name in frame.columns if column_key(name) == "age"):
        values = [value for value in frame[column].unique() if isinstance(value, str)]
        mended = {
            value: band
            for band, pattern in _AGES_AS_DATES.items()
            for value in values
            if re.fullmatch(pattern, value.strip(), re.IGNORECASE)
        }
        if mended and any(value.strip() in FAIRFACE_AGES for value in values):
            changes = " and ".join(f"{value!r} as {band!r}" for value, band in mended.items())
            warn(f"{file_name(where)}: a spreadsheet turned age bands into dates. Reading {changes}.")
            frame = frame.copy(deep=False)
            frame[column] = frame[column].astype(TEXT).replace(mended)
    return frame


def free_text_column(header: list[str]) -> int | None:
    """The position of Fashion Product Images' product name, whose commas its styles.csv does not quote."""
    keys = [column_key(name) for name in header]
    return keys.index("productdisplayname") if "productdisplayname" in keys else None


def refuse_web_page(start: bytes, where: Path | str) -> None:
    """Refuse a file that begins with `start` if it is the page that a download site shows in its place."""
    if re.match(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head)\b", start[:1024], re.IGNORECASE):
        raise InputError(
            f"{where} is a web page, saved in place of the download (a login, quota or virus-scan page does this). "
            "Download the file again in a browser."
        )


def first_bytes(path: Path, count: int = 1024) -> bytes:
    """The start of a file that must exist and must not be a web page."""
    if not path.is_file():
        cause = "is a folder, and a file is needed" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {cause}. Check the path.")
    with path.open("rb") as file:
        start = file.read(count)
    refuse_web_page(start, path)
    return start
