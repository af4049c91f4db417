"""Parsers of option values, which are text on a command line and may be numbers or lists elsewhere.

Each parser raises `ValueError` with a description of a valid value.
"""

import json
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from simmer import limits, units
from simmer.files import expand_user_path

# The firmware directory is on the include path, where NAME.h would shadow these headers.
_C_HEADERS = {"assert", "complex", "ctype", "errno", "features", "fenv", "float", "inttypes", "limits"}
_C_HEADERS |= {"locale", "math", "newlib", "setjmp", "signal", "stdarg", "stdbool", "stddef", "stdint"}
_C_HEADERS |= {"stdio", "stdlib", "string", "strings", "time", "unistd", "wchar", "arm_acle", "arm_mve"}
_C_HEADERS |= {"arm_neon", "immintrin"}

type Parser = Callable[[Any], Any]


def parse_integer(value: Any, minimum: int = 0, maximum: int = 2**32 - 1) -> int:
    if not re.fullmatch(r"\s*\d{1,12}\s*", str(value)) or not minimum <= int(value) <= maximum:
        raise ValueError(f"pass an integer from {minimum} to {maximum}")
    return int(value)


def make_integer_parser(minimum: int, maximum: int = 2**32 - 1) -> Parser:
    return lambda value: parse_integer(value, minimum, maximum)


def make_quantity_parser(factors: Mapping[str, float]) -> Parser:
    return lambda value: units.parse_quantity(value, factors)


def make_limit_parser(factors: Mapping[str, float]) -> Parser:
    """Return a parser of a quantity that rounds down to a positive integer."""
    return lambda value: max(1, int(units.parse_quantity(value, factors)))


def parse_keyword(value: Any) -> str:
    return str(value).strip().lower()


def parse_path(value: Any) -> Path:
    if not isinstance(value, str | os.PathLike) or not str(value):
        raise ValueError("pass a path")
    return expand_user_path(value)


def parse_data_source(value: Any) -> Any:
    return parse_path(value) if isinstance(value, str | os.PathLike) else value


def parse_mean(value: Any) -> tuple[float, ...]:
    try:
        numbers = tuple(float(item) for item in _split_items(value))
    except ValueError:
        numbers = ()
    if len(numbers) not in (1, 3) or not all(math.isfinite(number) for number in numbers):
        raise ValueError("pass one number, or three such as 0.485,0.456,0.406")
    return numbers


def parse_std(value: Any) -> tuple[float, ...]:
    if min(numbers := parse_mean(value)) <= 0:
        raise ValueError("a standard deviation is above zero")
    return numbers


def parse_size(value: Any) -> tuple[int, int]:
    sizes = [parse_integer(item, 1, limits.MAX_INPUT_SIZE) for item in _split_items(value)]
    if len(sizes) not in (1, 2):
        raise ValueError("pass one number, or HEIGHTxWIDTH such as 96x128")
    return sizes[0], sizes[-1]


def parse_rank(value: Any) -> tuple[int, ...]:
    if len(ranks := _split_items(value)) not in (1, 3):
        raise ValueError("pass one number, or for HOSVD three such as 35,3,3")
    return tuple(parse_integer(rank, 1) for rank in ranks)


def parse_symbol_prefix(value: Any) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", value):
        raise ValueError(
            "it prefixes C symbols, so pass a letter and up to 39 letters, digits or underscores"
        )
    if re.match(r"simmer(_|$)", value.lower()) or value.lower() in _C_HEADERS:
        raise ValueError(f"{value}.h would clash with a header of the runtime or of C; choose another name")
    return value


def parse_fraction(value: Any) -> float:
    if re.fullmatch(r"0+\.?0*\s*%?", str(value).strip()):
        return 0.0
    if (fraction := units.parse_quantity(value, {"": 1, "%": 0.01})) > 1:
        raise ValueError("pass a fraction such as 0.85, or a percentage such as 85%")
    return fraction


def parse_training_plan(value: Any) -> dict[str, int | tuple[int, ...]]:
    table = json.loads(value) if isinstance(value, str) else value
    if not isinstance(table, Mapping):
        raise ValueError("pass a table of counts, such as training_plan in a report.json")
    return {
        str(key).replace("-", "_"): (
            tuple(map(parse_integer, item)) if isinstance(item, list | tuple) else parse_integer(item)
        )
        for key, item in table.items()
    }


def _split_items(value: Any) -> list[str]:
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [str(item.item() if hasattr(item, "item") else item) for item in value]
    return re.split(r"[\s,;x\N{MULTIPLICATION SIGN}]+", str(value).lower().strip(" \t()[]"))
