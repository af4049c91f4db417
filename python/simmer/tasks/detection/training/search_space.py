"""The detectors that a budget allows: the input size, and for each cut the widest layers that fit."""

import math
from dataclasses import replace
from functools import cached_property

from simmer.codegen.pipeline import estimate_postprocess_cost
from simmer.data.dataset import Dataset
from simmer.data.resize import Size
from simmer.errors import BudgetError, InputError
from simmer.graph import Graph
from simmer.graph.cuts import get_cut_node_name
from simmer.graph.model import Model
from simmer.graph.passes.resize_input import resize_input
from simmer.options import Options
from simmer.pipeline.method import Architecture
from simmer.search.widths import Sizer
from simmer.tasks.detection.training import heads
from simmer.tasks.detection.training.priors import choose_head_stride, fit_priors, list_input_sizes

FLASH_USAGES = (0.9, 1.4, 2.0)
"""The cuts that are tried need about this many times the budget's flash before they are pruned."""
WIDTH_FRACTIONS = (1.0, 0.75, 0.5, 0.25)
PROBE_HEAD_WIDTH = 48
MIN_STRIDE = 8
"""A cut at a smaller stride has too small a receptive field."""


def get_kept_fraction(architecture: Architecture) -> float:
    """Return the fraction of the cut network's constants that pruning keeps."""
    assert architecture.sizer and architecture.fit
    growth = architecture.sizer.allocator
    return growth.estimate_size(architecture.fit.widths)[0] / growth.estimate_size(growth.max_widths)[0]


class SearchSpace:
    """Enumerates architectures from shapes alone, before any training."""

    def __init__(self, backbone: Graph, data: Dataset, options: Options, size: Size | None = None) -> None:
        """`size` is the largest input to consider. By default, the sizes of the data's boxes decide."""
        self._backbone, self._data, self._options = backbone, data, options
        self.budget = options.budget
        sizes = list_input_sizes(data.train)
        sizes = (
            [size, *(other_size for other_size in sizes if math.prod(other_size) < math.prod(size))]
            if size
            else sizes
        )
        self._sizes = [options.size] if options.size else sizes
        self._priors = fit_priors(data.train)
        self._cut_names = {index: node.name for index, node in heads.list_head_inputs(backbone).items()}
        if options.cut is not None:
            if (name := get_cut_node_name(backbone, options.cut)) not in self._cut_names.values():
                legal = ", ".join(map(str, self._cut_names))
                raise InputError(f"cut {options.cut} lies inside a block; a detector can be cut at {legal}")
            self._cut_names = {options.cut: name}

    def make_head(self, size: Size) -> heads.HeadConfig:
        return heads.HeadConfig(self._data.classes, self._priors, choose_head_stride(self._data.train, size))

    def build_detector(
        self, backbone: Graph, cut: int, size: Size, pretrained_graph: Graph | None = None
    ) -> Model:
        """Return the cut network with its head, before channel pruning."""
        premodel = resize_input(backbone.extract_prefix(self._cut_names[cut]), size)
        return heads.attach_head(premodel, self.make_head(size), self._options.seed, pretrained_graph)

    @cached_property
    def size(self) -> Size:
        """The largest input that the RAM and the cycles allow without much narrower layers."""
        budget = replace(self.budget, flash_bytes=None)
        if not budget or len(self._sizes) == 1:
            return self._sizes[0]
        pairs = [(size, fraction) for size in self._sizes for fraction in WIDTH_FRACTIONS]
        for size, fraction in sorted(pairs, key=lambda pair: -math.prod(pair[0]) * pair[1] ** 2):
            sizer = self._make_sizer(self._cuts[0], size)
            widths = {}
            for name, width in sizer.allocator.max_widths.items():
                width = min(width, PROBE_HEAD_WIDTH) if heads.is_head_node(name) else width
                widths[name] = max(sizer.allocator.min_widths[name], int(width * fraction) // 4 * 4)
            if sizer.estimate_acceptable_cost(widths, budget):
                return size
        return self._sizes[-1]

    def list_architectures(self) -> list[Architecture]:
        """Return the widest detector that fits at each promising cut. Raise BudgetError if none fits."""
        first_cut, size = min(self._strides), self._sizes[-1]
        for cuts in (self._cuts, [first_cut]):
            if architectures := list(filter(None, map(self._build_architecture, cuts))):
                return architectures
        cost = self._make_sizer(first_cut, size).estimate_min_cost()
        raise BudgetError(
            f"no detector fits {self._options.core.name} in this budget; the smallest, on images of "
            f"{size[0]} x {size[1]}, needs {cost.flash_bytes:,} bytes of flash, "
            f"{cost.ram_bytes:,} of RAM and {cost.cycles:,} modeled cycles"
        )

    def describe(self, architecture: Architecture) -> str:
        stride = self.make_head(self.size).stride
        shape = f"cut {architecture.cut}, {self.size[0]} x {self.size[1]}, stride {stride}"
        return f"{shape}, {get_kept_fraction(architecture):.0%} of its weights"

    @cached_property
    def _strides(self) -> dict[int, int]:
        """The stride of each cut that reaches `MIN_STRIDE`, or else of the last cut."""
        graph = self._backbone
        strides = {cut: heads.get_stride(graph, graph[name]) for cut, name in self._cut_names.items()}
        deep_strides = {cut: stride for cut, stride in strides.items() if stride >= MIN_STRIDE}
        return deep_strides or dict([max(strides.items())])

    @cached_property
    def _cuts(self) -> list[int]:
        """The cuts to try, shallowest first. Without a flash limit, they end the last two stages."""
        if not self.budget.flash_bytes:
            return list({stride: cut for cut, stride in self._strides.items()}.values())[-2:]
        usages = {}
        for cut in self._strides:
            growth = self._make_sizer(cut, self._sizes[0]).allocator
            usages[cut] = growth.estimate_size(growth.max_widths)[0] / self.budget.flash_bytes
        nearest = {min(usages, key=lambda cut: abs(math.log(usages[cut] / usage))) for usage in FLASH_USAGES}
        # In a large backbone even the first cut exceeds the budget, and a deeper one may still prune better.
        middle_cuts = [cut for cut, stride in self._strides.items() if stride <= 2 * MIN_STRIDE]
        return sorted(nearest.union(middle_cuts[-1:] if len(nearest) < len(FLASH_USAGES) else ()))

    def _build_architecture(self, cut: int) -> Architecture | None:
        sizer = self._make_sizer(cut, self.size)
        fit = sizer.fit(self.budget)
        return Architecture(sizer.build_graph(fit.widths), cut, None, sizer, fit) if fit else None

    def _make_sizer(self, cut: int, size: Size) -> Sizer:
        model = self.build_detector(self._backbone, cut, size)
        return Sizer(model.graph, self._options.core, estimate_postprocess_cost(model, self._options.core))
