"""Finds the tensors of a float graph that must share their qparams, and those whose qparams are fixed."""

from simmer.graph import Graph, Node, Quantization
from simmer.graph import operators as ops
from simmer.graph.rewrite import GraphRewriter

IDENTITY = ops.Activation("clamp")
"""The float graph's operator for a Requantize of the int8 graph."""


def needs_rounding(operator: ops.Operator) -> bool:
    """Return whether `operator` can give values outside the int8 grid from inputs that lie on it."""
    return not operator.copies_values or (isinstance(operator, ops.Pad) and operator.value is not None)


def get_fixed_qparams(node: Node) -> Quantization | None:
    """Return the qparams that divide the operator's `fixed_output_range`, if any, into 256 levels."""
    if node.operator.fixed_output_range is None:
        return None
    low, high = node.operator.fixed_output_range
    return Quantization((high - low) / 256, round(-256 * low / (high - low)) - 128)


def separate_fixed_qparams(graph: Graph) -> Graph:
    """Insert IDENTITY between a tensor with fixed qparams and a Concat that joins it to different ones."""
    rewriter, fixed = GraphRewriter(graph, ()), dict[str, Quantization | None]()
    for node in graph.nodes:
        input_qparams = {fixed[name] for name in node.inputs}
        if not node.operator.shares_qparams:
            fixed[node.name] = get_fixed_qparams(node)
        elif len(input_qparams) == 1:
            fixed[node.name] = input_qparams.pop()
        else:
            fixed[node.name] = None
            inputs = [
                rewriter.insert(f"{name}/rescaled", IDENTITY, name) if fixed[name] else name
                for name in node.inputs
            ]
            rewriter.set(node, node.operator, inputs)
    return rewriter.finish()


def find_shared_qparams_groups(graph: Graph) -> list[list[Node]]:
    """Partition the nodes into groups that share qparams. A group's first node tells if they are fixed."""
    groups: dict[str, list[Node]] = {}
    for node in graph.nodes:
        tied_inputs = node.inputs if node.operator.shares_qparams else ()
        group = [*dict.fromkeys(member for name in tied_inputs for member in groups[name]), node]
        groups.update((member.name, group) for member in group)
    return list({id(group): group for group in groups.values()}.values())
