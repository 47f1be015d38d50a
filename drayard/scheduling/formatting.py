"""Amounts and lists, as sentences need them."""

import math
from collections.abc import Iterable
from fractions import Fraction
from functools import lru_cache

from dra.base import quantity

Amount = int | Fraction


@lru_cache(maxsize=4096)
def amount(text: str | int | float) -> Amount:
    """A quantity's exact value. Nearly all are whole, and integers add far faster."""
    value = quantity.exact(str(text))
    return value.numerator if value.denominator == 1 else value


@lru_cache(maxsize=4096)
def format_amount(value: Amount, binary: bool = False, *, up: bool = False) -> str:
    """Short, for people: `400M`, `3.99Gi`, `250m`, `4094`. It rounds as `quantity.rounded` does."""
    whole = math.ceil if up else math.floor
    if value != int(value) and value < 1000:
        return f"{whole(value * 10**6) / 1000:.3f}".rstrip("0").rstrip(".") + "m"
    return str(whole(value)) if value < 10_000 else quantity.rounded(value, binary=binary, up=up)


def apart(left: Amount, asked: Amount, binary: bool) -> tuple[str, str]:
    """What is left and the more that is asked, spelt so that the gap between them is true."""
    if format_amount(left, binary) != format_amount(asked, binary):
        return format_amount(left, binary), _needed(asked, binary)
    exactly = (quantity.canonical(int(value), binary=binary) for value in (left, asked))
    return next(exactly), next(exactly)


def _needed(value: Amount, binary: bool) -> str:
    """Rounded up, but not to a whole number that passes for exact: 8188Mi is not 8Gi."""
    short = format_amount(value, binary, up=True)
    if "." in short or amount(short) == value or value != int(value):
        return short
    return quantity.canonical(int(value), binary=binary)


def short_list(names: Iterable[str], limit: int = 4, *, separator: str = ", ") -> str:
    """`a, b, c, d and 7 more`, with no name twice."""
    unique = list(dict.fromkeys(names))
    more = f" and {len(unique) - limit} more" if len(unique) > limit else ""
    return separator.join(unique[:limit]) + more


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def brief(text: str, limit: int = 160) -> str:
    """On one line, and no longer than `limit`."""
    line = " ".join(text.split())
    return line if len(line) <= limit else line[: limit - 3] + "..."
