"""Selects cascades and kernels for the fewest cycles within an arena size and a flash size.

The flash limit is relaxed with a Lagrange multiplier, `flash_weight`, in cycles per byte. For a fixed weight
the best partition into cascades is a shortest path, and a secant search moves the weight until the flash
nearly fits. For the partitions on either side of the limit, kernel selection is then a knapsack problem.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from simmer.codegen.planning.cascades import (
    MAX_CASCADE_LENGTH,
    Cascade,
    CascadeCache,
    KernelOption,
    build_single_layer_cascade,
)
from simmer.codegen.planning.knapsack import solve_knapsack
from simmer.codegen.planning.problem import SchedulingProblem

MIN_FLASH_WEIGHT, MAX_FLASH_WEIGHT = 1e-6, 1e9
"""The Lagrange multipliers that give the fastest selection and the smallest."""
MAX_WEIGHT_ITERATIONS = 6
MAX_CASCADE_STRIPE_HEIGHT = 4

type SharedCode = dict[str, int]
"""The bytes of each runtime file or library function that is linked."""


class Selection(NamedTuple):
    """A partition of the layers into `cascades`, with one of `options` for each layer."""

    cascades: list[Cascade]
    options: list[KernelOption]
    flash_bytes: int
    cycles: int

    @classmethod
    def from_options(cls, cascades: list[Cascade], options: list[KernelOption]) -> Selection:
        flash_bytes = sum(option.flash_bytes for option in options)
        flash_bytes += sum(collect_shared_code(options).values())
        return cls(cascades, options, flash_bytes, sum(option.cycles for option in options))

    @property
    def arena_bytes(self) -> int:
        return max(option.arena_bytes for option in self.options)

    def compute_objective(self, flash_weight: float) -> float:
        return self.cycles + flash_weight * self.flash_bytes


def collect_shared_code(options: Iterable[KernelOption]) -> SharedCode:
    return {name: size for option in options for name, size in option.kernel.shared_code_bytes.items()}


class KernelSelector:
    def __init__(self, problem: SchedulingProblem) -> None:
        self._cache = CascadeCache(problem)
        self._single_layers = [build_single_layer_cascade(problem, i) for i in range(len(problem.layers))]
        self._feasible_cascades: dict[int, list[Cascade]] = {}

    def compute_cycles_per_flash_byte(self, application_bytes: int) -> float:
        """Return the weight at which 1% of the minimum flash equals 1% of the minimum cycles."""
        groups = _list_option_groups(self._single_layers)
        min_cycles = sum(min(option.cycles for option in options) for options in groups)
        smallest = [min(options, key=lambda option: option.flash_bytes) for options in groups]
        min_flash_bytes = Selection.from_options(self._single_layers, smallest).flash_bytes
        return min_cycles / (min_flash_bytes + application_bytes)

    def compute_min_arena_bytes(self) -> int:
        layer_sizes = [cascade.min_arena_bytes for cascade in self._single_layers]
        peaks = [0]
        for index, size in enumerate(layer_sizes):
            peak = max(peaks[index], size)
            for cascade in self._cache.iterate_ending_at(index, max(layer_sizes), index):
                peak = min(peak, max(peaks[cascade.first_index], cascade.min_arena_bytes))
            peaks.append(peak)
        return peaks[-1]

    def select_for_weight(self, arena_bytes: int, flash_weight: float) -> Selection | None:
        """Minimize cycles + `flash_weight` * flash bytes. Return None if `arena_bytes` is too small."""
        shortest: dict[int, tuple[float, Cascade | None]] = {0: (0.0, None)}
        for cascade in self._list_feasible_cascades(arena_bytes):
            if cascade.first_index in shortest:
                total = shortest[cascade.first_index][0]
                for options in cascade.kernel_options:
                    total += min([option.cycles + flash_weight * option.flash_bytes for option in options])
                if total < shortest.get(cascade.end_index, (math.inf,))[0]:
                    shortest[cascade.end_index] = total, cascade
        index = len(self._single_layers)
        if index not in shortest:
            return None
        path: list[Cascade] = []
        while previous := shortest[index][1]:
            path.append(previous)
            index = previous.first_index
        return _select_kernels_for_weight(path[::-1], flash_weight)

    def select_within_flash(self, arena_bytes: int, flash_bytes: int) -> Selection | None:
        fast = self.select_for_weight(arena_bytes, MIN_FLASH_WEIGHT)
        if fast is None or fast.flash_bytes <= flash_bytes:
            return fast
        small = self.select_for_weight(arena_bytes, MAX_FLASH_WEIGHT)
        if small is None or small.flash_bytes > flash_bytes:
            return None
        for _ in range(MAX_WEIGHT_ITERATIONS):
            slope = (small.cycles - fast.cycles) / (fast.flash_bytes - small.flash_bytes)
            weight = max(MIN_FLASH_WEIGHT, slope)
            middle = self.select_for_weight(arena_bytes, weight)
            if middle is None or middle.compute_objective(weight) >= small.compute_objective(weight) - 1:
                break
            small, fast = (middle, fast) if middle.flash_bytes <= flash_bytes else (small, middle)
        feasible = (small, *_reselect_kernels(small, flash_bytes), *_reselect_kernels(fast, flash_bytes))
        return min(feasible, key=lambda selection: selection.cycles)

    def _list_feasible_cascades(self, arena_bytes: int) -> list[Cascade]:
        """Return the cascades in order of `end_index`, with only the options that fit in `arena_bytes`."""
        if arena_bytes not in self._feasible_cascades:
            cascades = []
            exceeding_index = -MAX_CASCADE_LENGTH
            for index, single_layer in enumerate(self._single_layers):
                cascades.append(single_layer)
                if _exceeds_arena(single_layer, arena_bytes):
                    exceeding_index = index
                if index - exceeding_index < MAX_CASCADE_LENGTH:
                    cascades += self._cache.iterate_ending_at(index, arena_bytes, exceeding_index)
            filtered = (_filter_options(cascade, arena_bytes) for cascade in cascades)
            self._feasible_cascades[arena_bytes] = [
                cascade for cascade in filtered if all(cascade.kernel_options)
            ]
        return self._feasible_cascades[arena_bytes]


def _list_option_groups(cascades: list[Cascade]) -> list[list[KernelOption]]:
    return [options for cascade in cascades for options in cascade.kernel_options]


def _exceeds_arena(single_layer: Cascade, arena_bytes: int) -> bool:
    """Return whether the layer has a kernel that can fit in `arena_bytes` only as part of a cascade."""
    sizes = (
        option.arena_bytes
        for option in single_layer.kernel_options[0]
        if option.kernel.contract.stripe_height <= MAX_CASCADE_STRIPE_HEIGHT
    )
    return max(sizes, default=single_layer.min_arena_bytes) > arena_bytes


def _filter_options(cascade: Cascade, arena_bytes: int) -> Cascade:
    groups = [
        [option for option in group if option.arena_bytes <= arena_bytes] for group in cascade.kernel_options
    ]
    return Cascade(cascade.first_index, cascade.stages, groups)


def _select_kernels_for_weight(cascades: list[Cascade], flash_weight: float) -> Selection:
    """Select each layer's best kernel, then exclude any shared code whose flash outweighs its speedup."""
    groups = [
        sorted(options, key=lambda option: option.cycles + flash_weight * option.flash_bytes)
        for options in _list_option_groups(cascades)
    ]
    best = Selection.from_options(cascades, [options[0] for options in groups])
    visited: set[str] = set()
    while flash_weight > MIN_FLASH_WEIGHT:
        sizes = collect_shared_code(best.options)
        if not (unvisited := [name for name in sizes if name not in visited]):
            break
        name = max(unvisited, key=sizes.__getitem__)
        visited.add(name)
        remaining = [
            [option for option in group if name not in option.kernel.shared_code_bytes] for group in groups
        ]
        if all(remaining):
            candidate = Selection.from_options(cascades, [options[0] for options in remaining])
            if candidate.compute_objective(flash_weight) < best.compute_objective(flash_weight):
                best, groups = candidate, remaining
    return best


def _reselect_kernels(selection: Selection, flash_bytes: int) -> Iterator[Selection]:
    """Solve the knapsack for the same cascades, and again if that links code that other layers can reuse."""
    shared_code = collect_shared_code(selection.options)
    use_counts = Counter(name for option in selection.options for name in option.kernel.shared_code_bytes)
    linked = {name: size for name, size in shared_code.items() if use_counts[name] > 1}
    if first := _select_by_knapsack(selection.cascades, linked, flash_bytes):
        yield first
        linked = collect_shared_code(first.options)
        if linked.keys() - shared_code and (
            second := _select_by_knapsack(first.cascades, linked, flash_bytes)
        ):
            yield second


def _select_by_knapsack(cascades: list[Cascade], linked: SharedCode, flash_bytes: int) -> Selection | None:
    """Count the shared code in `linked` once, and any other shared code for each layer that uses it."""

    def build_item(option: KernelOption) -> tuple[int, int]:
        code_bytes = sum(size for name, size in option.kernel.shared_code_bytes.items() if name not in linked)
        return option.flash_bytes + code_bytes, option.cycles

    groups = _list_option_groups(cascades)
    items = [list(map(build_item, options)) for options in groups]
    if (indices := solve_knapsack(items, flash_bytes - sum(linked.values()))) is None:
        return None
    selected = [options[index] for options, index in zip(groups, indices, strict=True)]
    return Selection.from_options(cascades, selected)
