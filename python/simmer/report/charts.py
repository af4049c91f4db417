"""The report's charts, as SVG."""

import io
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from simmer.report.schema import BudgetFields, PlanSummary, SearchSummary, SpectrumSummary

_BLACK, _BLUE, _GRAY, _ORANGE = "#1f2933", "#1f6f8b", "#9aa5b1", "#d9822b"

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "simmer",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GRAY,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}
_BLOCK_STYLES = {"tensor": (_BLUE, "tensor"), "ring": (_ORANGE, "ring buffer"), "scratch": (_GRAY, "scratch")}
_COST_AXES = (
    ("flash_bytes", "flash, KiB", 1024),
    ("ram_bytes", "RAM, KiB", 1024),
    ("cycles", "modeled cycles, M", 1e6),
)

_apply_style = matplotlib.rc_context(_STYLE)


@_apply_style
def plot_arena(plan: PlanSummary) -> bytes:
    steps, arena_bytes = plan.arena, plan.arena_bytes
    figure, (axes,) = _create_figure(panel_count=1)
    for kind, (color, label) in _BLOCK_STYLES.items():
        shapes = [
            _make_rectangle(step, block.offset / 1024, block.bytes / 1024)
            for step, blocks in enumerate(steps, start=1)
            for block in blocks
            if block.kind == kind
        ]
        if shapes:
            axes.add_collection(
                PolyCollection(shapes, facecolor=color, edgecolor="white", alpha=0.7, label=label)
            )
    axes.axhline(arena_bytes / 1024, color=_BLACK, linewidth=0.8, linestyle="--", label="arena")
    axes.set(xlabel="stage", ylabel="offset, KiB", xlim=(0.4, len(steps) + 0.6), ylim=(0, arena_bytes / 1000))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return _render_svg(figure)


@_apply_style
def plot_spectrum(spectrum: SpectrumSummary) -> bytes:
    figure, (axes,) = _create_figure(panel_count=1)
    values, rank = np.array([value for value in spectrum.singular_values if value > 0]), spectrum.rank
    modes = np.arange(1, len(values) + 1)
    axes.semilogy(modes[:rank], values[:rank], ".", color=_BLUE, label="kept")
    if len(values) > rank:
        axes.semilogy(modes[rank:], values[rank:], ".", color=_GRAY, label="dropped")
    axes.set(xlabel="mode", ylabel="singular value")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend()
    return _render_svg(figure)


@_apply_style
def plot_candidates(search: SearchSummary, budget: BudgetFields, metric_name: str) -> bytes:
    figure, panels = _create_figure(panel_count=len(_COST_AXES))
    for axes, (key, label, unit) in zip(panels, _COST_AXES, strict=True):
        for chosen, color in ((False, _GRAY), (True, _BLUE)):
            group = [candidate for candidate in search.candidates if candidate.chosen == chosen]
            scores = [100 * getattr(candidate, metric_name) for candidate in group]
            axes.scatter([getattr(candidate, key) / unit for candidate in group], scores, color=color)
        if limit := getattr(budget, key):
            axes.axvline(limit / unit, color=_ORANGE, linestyle="--")
        axes.set(xlabel=label, xlim=(0, axes.get_xlim()[1] * 1.05))
    panels[0].set_ylabel("validation score, %")
    return _render_svg(figure)


def _create_figure(panel_count: int) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(9, 2.6))
    return figure, list(figure.subplots(1, panel_count, sharey=True, squeeze=False)[0])


def _make_rectangle(center: float, bottom: float, height: float) -> list[tuple[float, float]]:
    left, right, top = center - 0.45, center + 0.45, bottom + height
    return [(left, bottom), (right, bottom), (right, top), (left, top)]


def _render_svg(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="svg", metadata={"Date": None, "Creator": None})
    return content.getvalue()
