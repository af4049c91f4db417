"""The test that distinguishes randomly initialized weights from pretrained ones."""

import numpy as np

from simmer.graph import Graph
from simmer.graph import operators as ops


def has_random_weights(graph: Graph) -> bool:
    """Return whether batch statistics are unset, and no weight matrix stands out from a random one."""
    for node in graph.nodes:
        if isinstance(node.operator, ops.BatchNorm) and node.operator.mean.any():
            return False
        if isinstance(node.operator, ops.Weighted):
            matrix = node.operator.weight.reshape(len(node.operator.weight), -1)[:256, :1024]
            # The Marchenko-Pastur law bounds the singular values of a random matrix.
            edge = np.sqrt(np.square(matrix).mean()) * np.sqrt(matrix.shape).sum()
            if min(matrix.shape) >= 4 and np.linalg.norm(matrix, 2) > 1.2 * edge:
                return False
    return True
