"""Complete commands whose output is discarded, and result rows from their reports."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from result_table import Row

MODELS = Path(__file__).parents[1] / "models"
BACKBONE = "timm:mobilenetv2_100.ra_in1k"
KIB, MIB = 1 << 10, 1 << 20
REPORT_KEYS = {"flash": "flash_bytes", "ram": "ram_bytes", "cycles": "cycles"}


def run_command(command: Callable[..., dict], *arguments: Any, **options: Any) -> dict:
    """Return the report of `command`, with the `minutes` that it took."""
    started_at = time.monotonic()
    with tempfile.TemporaryDirectory() as directory:
        report = command(*arguments, out=Path(directory, "out"), **options)
    return report | {"minutes": (time.monotonic() - started_at) / 60}


def list_firmware_rows(name: str, report: dict, min_percent: float, budget: dict[str, int]) -> list[Row]:
    """Return the rows for the score of the C code, its costs and its parity."""
    metric = "map50" if "map50" in report else "accuracy"
    score, mismatch_count = 100 * report[metric]["int8"], report["parity"]["mismatches"]
    rows = [(f"{name}: {metric} of the C code", f"{score:.2f}", f"{min_percent:g}", score >= min_percent)]
    for option, key in REPORT_KEYS.items():
        cost, limit = report[key], budget.get(option)
        rows.append(
            (f"{name}: {option}", f"{cost:,}", f"{limit:,}" if limit else "", not limit or cost <= limit)
        )
    return [*rows, (f"{name}: mismatches", f"{mismatch_count}", "0", mismatch_count == 0)]


def make_time_row(report: dict, max_minutes: float) -> Row:
    """Return the row for the run time. `max_minutes` is the target on two cores."""
    return "minutes", f"{report['minutes']:.1f}", f"{max_minutes:g}", report["minutes"] <= max_minutes
