"""The classifiers that one teacher can become within a budget, as shapes and costs. Nothing is trained."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import starmap
from operator import itemgetter

from simmer.budget import Budget
from simmer.codegen.emit.classification import estimate_label_cost
from simmer.data.dataset import Dataset
from simmer.errors import BudgetError, InputError
from simmer.graph import Graph
from simmer.graph import operators as ops
from simmer.options import Options
from simmer.pipeline.method import Architecture
from simmer.reduction.design import Design
from simmer.reduction.pruning.groups import is_depthwise
from simmer.search import graph_edits
from simmer.search.widths import Sizer
from simmer.tasks.classification.training import topology_ranking as ranking
from simmer.tasks.classification.training.head_space import HeadSpace
from simmer.tasks.classification.training.topologies import Topology, TopologySpace

DEFAULT_FLASH_BYTES = 1 << 20
"""Without `--flash`, the search stays within what a large microcontroller has."""
MAX_TEACHER_TOPOLOGY_USAGE = 2.5
"""A teacher nearly fits if it takes at most this many times the budget."""
MAX_RANKED_TOPOLOGY_COUNT = 400
"""Widths are estimated for at most this many topologies."""

_BUDGET_OPTIONS = {"flash_bytes": "--flash", "ram_bytes": "--ram", "cycles": "--cycles"}


class SearchSpace:
    """Enumerates architectures. The `config` of each is a pair of a `Topology` and a head's `Design`."""

    def __init__(self, teacher: Graph, data: Dataset, options: Options) -> None:
        self.topologies = TopologySpace(teacher, options)
        self.heads = HeadSpace(options, len(data.classes), len(data.train))
        self.budget = replace(options.budget, flash_bytes=options.budget.flash_bytes or DEFAULT_FLASH_BYTES)
        self._teacher, self._core, self._reserve = teacher, options.core, estimate_label_cost(data.classes)

    def require_feasible(self) -> None:
        """Raise BudgetError, with a feasible budget, unless the smallest network fits."""
        sizer = self._make_sizer(*self._get_smallest_config())
        if sizer.estimate_cost(sizer.allocator.min_widths, self.budget):
            return
        feasible = _find_min_feasible_budget(sizer, self.budget)
        changes = [
            f"{option} {getattr(feasible, field)} (not {getattr(self.budget, field)})"
            for field, option in _BUDGET_OPTIONS.items()
            if getattr(feasible, field) != getattr(self.budget, field)
        ]
        raise BudgetError(
            f"nothing made from this network fits the budget on {self._core.name}: the smallest result needs "
            f"{' and '.join(changes)}, and an accurate one needs much more"
        )

    def iterate_topologies(self) -> Iterator[Topology]:
        """Yield the most promising topology first."""
        yield from self._iterate_teacher_topology()
        yield from ranking.order_by_diversity(self._ranked_topologies)

    def iterate_architectures(self) -> Iterator[Architecture]:
        """Yield the widest network of each topology that fits, or the smallest network if none does."""
        configs = ((topology, self._get_minimal_head(topology)) for topology in self.iterate_topologies())
        architectures = self._build_distinct(configs, set())
        yield next(architectures, None) or next(self._build_distinct([self._get_smallest_config()], set()))
        yield from architectures

    def iterate_variants(self, architecture: Architecture) -> Iterator[Architecture]:
        topology, head = architecture.config
        variants = self.heads.list_variants(head, self.get_cut_shape(topology))
        return self._build_distinct(((topology, head) for head in variants), {self.describe(architecture)})

    def build_architecture(self, topology: Topology, head: Design) -> Architecture | None:
        """Return the widest network of this topology and head that fits the budget, if any does."""
        sizer = self._make_sizer(topology, head)
        if not (fit := sizer.fit(self.budget)):
            return None
        nodes = self._teacher.extract_prefix(topology.end).nodes
        cut = sum(isinstance(node.operator, ops.Weighted) for node in nodes)
        return Architecture(sizer.build_graph(fit.widths), cut, (topology, head), sizer, fit)

    def _build_distinct(
        self, configs: Iterable[tuple[Topology, Design]], descriptions: set[str]
    ) -> Iterator[Architecture]:
        for architecture in filter(None, starmap(self.build_architecture, configs)):
            if (description := self.describe(architecture)) not in descriptions:
                descriptions.add(description)
                yield architecture

    def get_cut_shape(self, topology: Topology) -> ops.Shape:
        return self.topologies.build_premodel(topology)[topology.end].shape

    def describe(self, architecture: Architecture) -> str:
        """Return a line such as "32x32: 16 M 32 32 + 48/2; pool 1x1, pod 16, linear"."""
        assert architecture.sizer and architecture.fit
        topology, head = architecture.config
        graph = architecture.sizer.groups.truncate_channels(architecture.fit.widths)
        words = []
        for node in graph.nodes:
            if isinstance(node.operator, ops.Pool) and graph_edits.is_feature_map(node):
                words.append("M")
            elif isinstance(node.operator, ops.Conv) and graph_edits.is_feature_map(node):
                width = "dw" if is_depthwise(node) else str(node.shape[-1])
                words.append(width + (f"/{node.operator.stride[0]}" if node.operator.stride[0] > 1 else ""))
            elif isinstance(node.operator, ops.Add):
                words.append("+")
        if topology.pointwise_end:
            words.append("(1x1)")
        cut = graph[topology.end].shape
        head = self.heads.clamp_rank(head, cut)
        pool = f"pool {_format_size(head.pool)}, " if head.pool else ""
        suffix = f"{pool}{head.reduction} {_format_size(head.resolve_ranks(cut))}, {head.head}"
        return f"{_format_size(topology.size)}: {' '.join(words)}; {suffix}"

    def _get_minimal_head(self, topology: Topology) -> Design:
        return self.heads.get_minimal_config(self.get_cut_shape(topology))

    def _make_sizer(self, topology: Topology, head: Design) -> Sizer:
        premodel = self.topologies.build_premodel(topology)
        cost_model = self.heads.build_cost_model(head, premodel[topology.end].shape)
        return Sizer(premodel, self._core, self._reserve, cost_model)

    def _iterate_valid_configs(self) -> Iterator[tuple[Topology, Graph, Design]]:
        """Yield the topologies at which the options can be met. Raise InputError if there is none."""
        last_error, has_valid = None, False
        for topology, graph in self.topologies:
            try:
                head = self.heads.get_minimal_config(graph[topology.end].shape)
            except InputError as error:
                last_error = error
                continue
            has_valid = True
            yield topology, graph, head
        if last_error and not has_valid:
            raise last_error

    def _get_smallest_config(self) -> tuple[Topology, Design]:
        topology, _, head = next(self._iterate_valid_configs())
        return topology, head

    def _iterate_teacher_topology(self) -> Iterator[Topology]:
        """Yield the teacher's own topology if it nearly fits, since no heuristic outweighs its training."""
        topology = self.topologies.teacher_topology
        with suppress(InputError):  # The options cannot be met at its last cut.
            sizer = self._make_sizer(topology, self._get_minimal_head(topology))
            usage = sizer.allocator.compute_usage(
                sizer.allocator.max_widths, self.budget, sizer.estimate_cycles_per_mac()
            )
            if max(usage) <= MAX_TEACHER_TOPOLOGY_USAGE:
                yield topology

    @cached_property
    def _ranked_topologies(self) -> list[ranking.RankedTopology]:
        size = self.topologies.teacher.input.shape[:2]
        configs = [
            (ranking.compute_resolution_penalty(graph, size), topology, head)
            for topology, graph, head in self._iterate_valid_configs()
        ]
        ranked, cycles_per_mac = [], None
        for penalty, topology, head in sorted(configs, key=itemgetter(0)):
            sizer = self._make_sizer(topology, head)
            cycles_per_mac = cycles_per_mac or sizer.estimate_cycles_per_mac()
            if scored := ranking.score_topology(topology, sizer, self.budget, cycles_per_mac, penalty):
                ranked.append(scored)
            if len(ranked) == MAX_RANKED_TOPOLOGY_COUNT:
                break
        return ranked


def _format_size(numbers: tuple[int, ...]) -> str:
    return "x".join(map(str, numbers))


def _find_min_feasible_budget(sizer: Sizer, budget: Budget) -> Budget:
    """Return a budget that the narrowest network fits, with each raised limit at its minimum."""
    widths, min_cost = sizer.allocator.min_widths, sizer.estimate_min_cost()
    limits = {field: limit for field in _BUDGET_OPTIONS if (limit := getattr(budget, field))}
    feasible = replace(budget, **{key: max(limit, getattr(min_cost, key)) for key, limit in limits.items()})

    def can_fit(field: str, limit: int) -> bool:
        return bool(sizer.estimate_cost(widths, replace(feasible, **{field: limit})))

    for field, limit in reversed(limits.items()):
        increase = bisect_left(range(limit, getattr(feasible, field)), True, key=partial(can_fit, field))
        feasible = replace(feasible, **{field: limit + increase})
    return feasible
