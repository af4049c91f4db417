"""Loads the cost table of a core. `benchmarks/cycle_model.py --fit` writes the tables."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from simmer.cores import Core

TABLE_DIRECTORY = Path(__file__).parent / "tables"
DIVISION_FUNCTION = "__aeabi_uidiv"
"""The library function that computes ring buffer indices on a core without a divide instruction."""


@dataclass(frozen=True)
class CostTable:
    """The costs on one core. All fields but `shared_code_bytes` are keyed by `Kernel.family`."""

    shared_code_bytes: Mapping[str, int]
    """The size of each `.c` file of the runtime and of each library function."""
    wrapper_bytes: Mapping[str, int]
    """An upper bound on a layer's emitted function and on struct fields that the kernel does not count."""
    stack_bytes: Mapping[str, int]
    cycles_per_operation: Mapping[str, Mapping[str, float]]
    microkernel_bytes: Mapping[str, Mapping[str, float]]
    """An upper bound on the code that each component adds to a generated microkernel."""


@cache
def load_cost_table(core: Core) -> CostTable:
    return CostTable(**json.loads((TABLE_DIRECTORY / f"{core.cost_table_name}.json").read_text()))


def list_linked_code(sources: Iterable[str], core: Core) -> list[str]:
    """Return the `.c` files and library functions that a kernel with these `sources` links on `core`."""
    file_names = [name for name in sources if name.endswith(".c")]
    return file_names if core.has_divide else [*file_names, DIVISION_FUNCTION]


def sum_costs(unit_costs: Mapping[str, float], counts: Mapping[str, float]) -> float:
    """Return the total cost of `counts`. Raise KeyError for a key that `unit_costs` lacks."""
    return sum(unit_costs[key] * count for key, count in counts.items())


def prefix_keys(prefix: str, counts: Mapping[str, float]) -> dict[str, float]:
    """Return `counts` under the keys `{prefix}_{key}`, which are fitted separately."""
    return {f"{prefix}_{key}": count for key, count in counts.items()}
