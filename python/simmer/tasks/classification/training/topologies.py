"""The topologies (input size, stem, depth and cut, but not widths) of a classifier made from a teacher."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal

from simmer.data.resize import Size
from simmer.errors import InputError
from simmer.graph import Graph, Node
from simmer.graph import operators as ops
from simmer.graph.cuts import find_legal_cuts, get_cut_node_name
from simmer.graph.passes.resize_input import resize_input
from simmer.options import Options
from simmer.pipeline.trainer import get_input_size
from simmer.reduction.pruning.groups import is_depthwise, is_layer_boundary
from simmer.search import graph_edits

INPUT_SIDES = (16, 24, 32, 48, 64, 96, 128, 160, 192, 224, 320)
"""The shorter sides of the input that are tried in addition to the teacher's."""
ENLARGED_SIDE = 128
"""A backbone that starts with a stride was made for large images, so small ones may be enlarged to this."""
DEPTHS = (None, 2, 1, 0)

type Stem = Literal["teacher's", "short", "early pool"]
_STEMS: dict[Stem, Callable[[Graph], Graph]] = {
    "teacher's": lambda graph: graph,
    "short": graph_edits.drop_first_stage,
    "early pool": graph_edits.insert_early_pool,
}


@dataclass(frozen=True)
class Topology:
    size: Size
    end: str
    """The teacher's node that ends the pre-model."""
    stem: Stem = "teacher's"
    depth: int | None = None
    """The maximum number of optional blocks that a stage keeps."""
    pointwise_end: bool = False


class TopologySpace:
    """Enumerates topologies. `--size` and `--cut` apply to all of them. With a cut, no layer is dropped."""

    def __init__(self, teacher: Graph, options: Options) -> None:
        self.teacher, self._options = graph_edits.replace_padded_shortcuts(teacher), options
        # The user's cut counts the teacher's own layers, not the convolutions that untying adds.
        self._ends = (
            _list_end_nodes(teacher) if options.cut is None else [get_cut_node_name(teacher, options.cut)]
        )
        self.teacher_topology = Topology(get_input_size(teacher), self._ends[-1])
        """The topology that is closest to the teacher under the options."""
        self._prefix_cache: dict[tuple[Size, str], Graph] = {}

    def __iter__(self) -> Iterator[tuple[Topology, Graph]]:
        """Yield each distinct pre-model with its topology. Small inputs and early cuts come first."""
        seen = set()
        for size, end in product(self._list_input_sizes(), self._ends):
            for topology in self._iterate_variants(Topology(size, end)):
                with suppress(InputError):  # The feature maps vanish before this cut.
                    graph = self.build_premodel(topology)
                    signature = tuple((node.operator.kind, node.shape, node.macs) for node in graph.nodes)
                    if signature not in seen:
                        seen.add(signature)
                        yield topology, graph

    def build_premodel(self, topology: Topology) -> Graph:
        """Return the pre-model of `topology`, with the teacher's widths and weights."""
        key = topology.size, topology.end
        if key not in self._prefix_cache:
            self._prefix_cache[key] = resize_input(self.teacher.extract_prefix(topology.end), topology.size)
        graph = _STEMS[topology.stem](self._prefix_cache[key])
        if topology.depth is not None:
            graph = graph_edits.limit_depth(graph, topology.depth)
        return graph_edits.make_last_convolution_pointwise(graph) if topology.pointwise_end else graph

    def resize_teacher(self, size: Size) -> Graph:
        """Return the longest differentiable prefix of the teacher that accepts images of `size`."""
        is_differentiable = not any(isinstance(node.operator, ops.Foreign) for node in self.teacher.nodes)
        prefixes = [(end,) for end in reversed(self._ends[1:])]
        for outputs in [self.teacher.outputs, *prefixes] if is_differentiable else prefixes:
            with suppress(InputError):
                return resize_input(self.teacher.extract_prefix(*outputs), size)
        return resize_input(self.teacher.extract_prefix(self._ends[0]), size)

    def _list_input_sizes(self) -> list[Size]:
        height, width = self.teacher_topology.size
        if self._options.size:
            return [(height, width)]
        short = min(height, width)
        sides = {short, *(side for side in INPUT_SIDES if side < short)}
        first = next((node for node in self.teacher.nodes if isinstance(node.operator, ops.Conv)), None)
        if first and first.shape[0] <= (height + 1) // 2 and short < ENLARGED_SIDE:
            sides.update(side for side in INPUT_SIDES if short < side <= min(2 * short, ENLARGED_SIDE))
        return [(round(height * side / short), round(width * side / short)) for side in sorted(sides)]

    def _iterate_variants(self, base: Topology) -> Iterator[Topology]:
        if self._options.cut is not None:
            yield from (base, replace(base, stem="early pool"))
            return
        for pointwise_end, stem, depth in product((False, True), _STEMS, DEPTHS):
            yield replace(base, stem=stem, depth=depth, pointwise_end=pointwise_end)


def _list_end_nodes(teacher: Graph) -> list[str]:
    """Return the nodes that may end a pre-model: the activated feature maps, or else the legal cuts.

    Those inside residual blocks count too, since a block's wide expansion gives good pooled features.
    """
    # Without a legal cut, get_cut_node_name raises the InputError that names the cause.
    cuts = list(find_legal_cuts(teacher).values()) or [get_cut_node_name(teacher, 1)]
    trunk = teacher.extract_prefix(cuts[-1])
    ends, after_depthwise = [], False
    for node in trunk.nodes:
        if isinstance(node.operator, ops.Weighted):
            after_depthwise = is_depthwise(node)
        is_activated_map = graph_edits.is_feature_map(node) and _is_activated(trunk, node)
        if is_activated_map and is_layer_boundary(trunk, node) and not after_depthwise:
            ends.append(node.name)
    # A pre-model may end at a concatenation, but not in one of its branches.
    ends = [end for end in ends if not any(isinstance(n.operator, ops.Concat) for n in trunk.consumers[end])]
    return ends or cuts


def _is_activated(graph: Graph, node: Node) -> bool:
    operator = node.operator
    if isinstance(operator, ops.Concat):
        return all(_is_activated(graph, source) for source in graph.get_producers(node))
    return isinstance(operator, ops.Activation) or (
        isinstance(operator, ops.Clamped) and operator.clamp != ops.NO_CLAMP
    )
