"""The report's fields about a reduction."""

from collections.abc import Iterable
from typing import Any

import torch

from simmer.graph import Graph, Node
from simmer.graph import operators as ops
from simmer.reduction.layers import REDUCTION


def count_float_bytes(teacher: Graph, reduced: Graph, cut: str) -> dict[str, int]:
    """Return the float32 bytes of the parameters of `teacher`, and of each part of `reduced`."""
    premodel = reduced.extract_prefix(cut)
    added = [node for node in reduced.nodes if node.name not in premodel]
    return {
        "teacher": _count_parameter_bytes(teacher.nodes),
        "premodel": _count_parameter_bytes(premodel.nodes),
        "reduction": _count_parameter_bytes(node for node in added if node.name.startswith(REDUCTION)),
        "head": _count_parameter_bytes(node for node in added if not node.name.startswith(REDUCTION)),
    }


def _count_parameter_bytes(nodes: Iterable[Node]) -> int:
    return sum(
        4 * (node.operator.weight.size + node.operator.bias.size)
        for node in nodes
        if isinstance(node.operator, ops.Weighted | ops.BatchNorm)
    )


def summarize_spectrum(
    reduction: str, rank: int, singular_values: torch.Tensor, energy: float
) -> dict[str, Any]:
    energy_fraction = float(singular_values[:rank].square().sum()) / energy if energy else 1.0
    return {
        "reduction": reduction,
        "rank": rank,
        "singular_values": singular_values.tolist(),
        "energy_kept": min(energy_fraction, 1.0),
    }
