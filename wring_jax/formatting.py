"""Numbers and lists as text, for tables and sentences."""

import math
from collections.abc import Callable, Sequence


def points(fraction: float, digits: int = 1, signed: bool = False) -> str:
    """A fraction in percentage points, or a dash if it is undefined."""
    sign = "+" if signed else ""
    return "-" if math.isnan(fraction) else f"{100 * fraction:{sign}z.{digits}f}"


def percent(fraction: float, digits: int = 0) -> str:
    """A fraction with a percent sign, or a dash if it is undefined."""
    return "-" if math.isnan(fraction) else f"{fraction:z.{digits}%}"


def with_interval(
    mean: float,
    low: float,
    high: float,
    number: Callable[[float], str] = points,
    layout: str = "{mean} ({low} to {high})",
) -> str:
    """A mean and its interval, each written by `number`. With no interval it is the mean, and with no mean a dash.

    >>> with_interval(0.05, 0.04, 0.06), with_interval(0.05, math.nan, math.nan, percent)
    ('5.0 (4.0 to 6.0)', '5%')
    """
    if math.isnan(mean):
        return "-"
    if math.isnan(low):
        return number(mean)
    return layout.format(mean=number(mean), low=number(low), high=number(high))


def joined(names: Sequence[str]) -> str:
    """The names as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """The number with its noun, as "1 row" or "2,000 rows"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
