"""The table of measurements and targets that a benchmark prints."""

import typer
from rich.console import Console
from rich.table import Table

type Row = tuple[str, str, str, bool]
"""A row has the name of a measurement, its value, its target, and whether the target is met."""


def print_result_table(rows: list[Row]) -> None:
    """Print `rows` and exit, with status 1 if a target is missed."""
    table = Table("", "measured", "target", "status")
    for *cells, is_met in rows:
        table.add_row(*cells, "met" if is_met else "MISSED")
    Console().print(table)
    raise typer.Exit(0 if all(row[-1] for row in rows) else 1)
