"""Kubernetes quantities, such as `100M`, `1.5Gi` and `250m`."""

import math
import re
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import ClassVar, Self

from dra.base.errors import Invalid

_DECIMAL = ("", "k", "M", "G", "T", "P", "E")
_BINARY = ("", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei")
_FACTORS = {
    **{unit: Fraction(1, 1000**power) for power, unit in enumerate("mun", start=1)},
    **{unit: Fraction(1000**power) for power, unit in enumerate(_DECIMAL)},
    **{unit: Fraction(1024**power) for power, unit in enumerate(_BINARY)},
}
_FORM = re.compile(
    r"([+-]?(?:\d{1,32}\.?\d{0,32}|\.\d{1,32}))(?:[eE]([+-]?\d{1,2})|([A-Za-z]{0,2}))", re.ASCII
)


@lru_cache(maxsize=1024)
def exact(text: str) -> Fraction:
    """The value of a quantity, fractions included."""
    match = _FORM.fullmatch(text.strip())
    if not match or (match[3] or "") not in _FACTORS:
        raise Invalid(
            f"{text[:64]!r} is not a quantity; write a number, and perhaps one of the units "
            "k, M, G, T (powers of 1000) or Ki, Mi, Gi, Ti (powers of 1024)"
        )
    factor = Fraction(10) ** int(match[2]) if match[2] else _FACTORS[match[3]]
    return Fraction(match[1]) * factor


def parse(text: str) -> int:
    """The value of a quantity, rounded up as Kubernetes does."""
    return math.ceil(exact(text))


def canonical(value: int, *, binary: bool = False) -> str:
    """The exact spelling that the API server gives back."""
    if value == 0:
        return "0"
    base, units = (1024, _BINARY) if binary and value % 1024 == 0 else (1000, _DECIMAL)
    power = max(power for power in range(len(units)) if value % base**power == 0)
    return f"{value // base**power}{units[power]}"


def rounded(value: float | Fraction, *, binary: bool = False, up: bool = False) -> str:
    """A short spelling for people, such as `3.99Gi`.

    It rounds down, so that a request for what is shown fits. `up` is for an amount that is needed.
    """
    base, units = (1024, _BINARY) if binary else (1000, _DECIMAL)
    power = max((power for power in range(len(units)) if abs(value) >= base**power), default=0)
    hundredths = (math.ceil if up else math.floor)(Fraction(value) * 100 / base**power)
    return f"{Decimal(f'{hundredths}e-2'):f}".rstrip("0").rstrip(".") + units[power]


class Quantity(int):
    """A whole, non-negative amount, as a field of a config or of a claim's parameters.

    It takes what people write where that can mean one thing only: `10 G`, `10g`, `2gi`.
    """

    _measure: ClassVar[str] = ""
    """A pattern for the words that may follow the unit."""

    @classmethod
    def parse(cls, value: object) -> Self:
        text = str(value).strip()
        if match := re.fullmatch(rf"([\d.]{{1,64}}) ?(?i:([kmgtp]i?)?)({cls._measure})?", text):
            number, unit, measure = match.groups("")
            if unit != "m" or measure:
                unit = unit.capitalize()
            text = number + ("k" if unit == "K" else unit)
        amount = exact(text)
        if not 0 <= amount < 2**63:
            raise Invalid(f"{value} is out of range; it must be from 0 to 8Ei")
        if text.endswith(("m", "u", "n")):
            raise Invalid(f"{value} is a fraction of one unit; millions are written with M")
        return cls(math.ceil(amount))


class BitsPerSecond(Quantity):
    """Also `10Gbit`, `10 Gb/s` and `10Gbps`. Not `10GB`, which may mean bytes."""

    _measure = "(?:(?i:bits?)|b)(?:/s|ps)?"
