"""Parsing and formatting of quantities with units, such as 128KiB, 10M and 20min."""

import math
import re
from collections.abc import Mapping
from decimal import Decimal

# A microcontroller's data sheet means 1024 by K and KB.
BYTES = {"": 1, "B": 1} | {
    prefix + suffix: 1024**power for power, prefix in enumerate("KMG", 1) for suffix in ("iB", "B", "")
}
COUNT = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9}
HERTZ = {"": 1} | {f"{prefix}Hz": factor for prefix, factor in COUNT.items()}
SECONDS = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
LATENCY = {"s": 1, "ms": 1e-3, "us": 1e-6, "\N{MICRO SIGN}s": 1e-6}

_QUANTITY = re.compile(r"(0x[0-9a-f]+|(?:\d[\d_]*\.?\d*|\.\d+)(?:e[+-]?\d{1,2})?)\s*(\D*)", re.IGNORECASE)


def parse_quantity(value: object, units: Mapping[str, float]) -> float:
    """Return `value` as a positive number in the base unit of `units`, or raise ValueError."""
    factors = {unit.casefold(): factor for unit, factor in units.items()}
    match = _QUANTITY.fullmatch(str(value).strip())
    if not match or match[2].casefold() not in factors:
        raise ValueError(f"pass a positive number with one of the units {', '.join(filter(None, units))}")
    digits = match[1].lower()
    number = Decimal(int(digits, 16) if digits.startswith("0x") else digits)
    amount = float(number * Decimal(str(factors[match[2].casefold()])))
    if not 0 < amount < math.inf:
        raise ValueError("pass a number above zero")
    return amount


def format_bytes(count: float) -> str:
    if count < 1024:
        return f"{count:.0f} B"
    return f"{count / 1024:.1f} KiB" if count < 1024**2 else f"{count / 1024**2:.2f} MiB"


def format_count(count: float) -> str:
    if count < 10**3:
        return f"{count:.0f}"
    return f"{count / 10**3:.1f} k" if count < 10**6 else f"{count / 10**6:.2f} M"
