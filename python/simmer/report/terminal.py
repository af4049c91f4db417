"""Formats each command's result for a terminal."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from simmer.report import schema
from simmer.units import format_bytes, format_count

METRIC_TITLES = {"accuracy": "accuracy", "map50": "mAP at IoU 0.5"}
_STAGE_TITLES = {"teacher": "teacher", "epoch0": "epoch 0", "float32": "float", "int8": "int8 in C"}
_LOG_WIDTH = 160
_MAX_VALUE_COUNT = 8
_MAX_CLASS_COUNT = 10

type _Rows = Iterator[tuple[str, str]]


def print_result(command: str, fields: Any) -> None:
    """Print `fields`, the result of the function `command` in `simmer.api`."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _LOG_WIDTH
    match command:
        case "inspect":
            result = schema.InspectResult(**fields)
            if result.target:
                console.print(*_format_model(result), sep="\n")
            if result.splits:
                console.print(*_format_dataset(result), sep="\n")
            return
        case "predict":
            lines = [line for entry in fields for line in _format_prediction(schema.Prediction(**entry))]
        case "train":
            lines = _align_rows(_format_training(schema.TrainResult(**fields)))
        case "verify":
            lines = _align_rows(_format_firmware(schema.VerifyResult(**fields)))
        case _:
            lines = _align_rows(_format_firmware(schema.Report(**fields)))
    console.print("\n".join(lines), soft_wrap=True)


def get_stage_scores(scores: schema.Scores) -> dict[str, float]:
    """Return the scores that are present, by the title of their stage."""
    return {_STAGE_TITLES[stage]: score for stage, score in scores if score is not None}


def _align_rows(rows: _Rows) -> list[str]:
    return [f"{title:<24}{text}" for title, text in rows]


def _format_shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def _build_table(
    text_titles: Iterable[str], number_titles: Iterable[str], rows: Iterable[Sequence[str]]
) -> Table:
    columns = [Column(title, overflow="fold") for title in text_titles]
    table = Table(*columns, *(Column(title, justify="right") for title in number_titles), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    return table


def _format_costs(costs: schema.InspectedCosts) -> list[str]:
    sizes = map(format_bytes, (costs.flash_bytes, costs.ram_bytes, costs.least_ram_bytes))
    return [format_count(costs.macs), *sizes, format_count(costs.cycles)]


def _format_model(result: schema.InspectResult) -> Iterator[str | Table]:
    cut_indices, rows = {cut.layer: str(cut.cut) for cut in result.cuts}, []
    for layer in result.layers:
        counts = (f"{count:,}" if count else "" for count in (layer.parameters, layer.macs))
        shape = _format_shape(layer.shape)
        rows.append([layer.name, layer.operator, shape, *counts, cut_indices.get(layer.name, "")])
    yield _build_table(("layer", "operator", "output"), ("parameters", "MACs", "cut"), rows)
    yield f"Legal cuts for a {_format_shape(result.input)} input, with estimates in int8 on {result.target}:"
    rows = [
        [f"{cut.cut}{' *' if cut.estimated else ''}", _format_shape(cut.shape), *_format_costs(cut)]
        for cut in result.cuts
    ]
    if not result.not_on_device:
        shape = _format_shape(result.layers[-1].shape if result.layers else result.input)
        rows.append(["whole", shape, *_format_costs(result)])
    yield _build_table(("cut", "output"), ("MACs", "flash", "RAM", "minimum RAM", "modeled cycles"), rows)
    if any(cut.estimated for cut in result.cuts):
        yield "* Estimated from the plan of the deepest network above, not planned separately."
    if result.not_on_device:
        yield f"These layers cannot run on the device: {', '.join(result.not_on_device)}"


def _format_dataset(result: schema.InspectResult) -> Iterator[str | Table]:
    splits = result.splits
    has_boxes = any(split.boxes for split in splits.values())
    noun = "class" if len(result.classes) == 1 else "classes"
    yield f"Data for {result.task}, with {len(result.classes)} {noun}:"
    keys = ("images", "boxes", "duplicates") if has_boxes else ("images", "duplicates")
    rows = [
        [name, split.origin, *(f"{getattr(split, key):,}" for key in keys)] for name, split in splits.items()
    ]
    yield _build_table(("split", "origin"), keys, rows)
    yield f"{'Boxes' if has_boxes else 'Images'} of each class:"
    rows = [
        [name, *(f"{split.class_counts[name]:,}" for split in splits.values())] for name in result.classes
    ]
    yield _build_table(("class",), splits, rows)


def _format_prediction(result: schema.Prediction) -> Iterator[str]:
    if result.values is not None:
        text = " ".join(f"{value:.3g}" for value in result.values[:_MAX_VALUE_COUNT])
        yield f"{result.picture}: {text}" + (" ..." if len(result.values) > _MAX_VALUE_COUNT else "")
    elif result.boxes is None:
        yield f"{result.picture}: {result.label} ({result.confidence:.0%})"
    elif not result.boxes:
        yield f"{result.picture}: nothing found"
    for detection in result.boxes or ():
        position = "from {},{} to {},{}".format(*detection.box)
        yield f"{result.picture}: {detection.label} ({detection.score:.0%}) {position}"


def _format_scores(result: schema.Evaluation) -> _Rows:
    if scores := get_stage_scores(result.scores):
        yield METRIC_TITLES[result.metric_name], ", ".join(f"{name} {x:.2%}" for name, x in scores.items())
    if result.balanced_accuracy is not None:
        largest_class = f"the largest class is {result.chance_accuracy:.2%} of the images"
        yield "balanced accuracy", f"{result.balanced_accuracy:.2%}; {largest_class}"
    for title, by_class in (
        ("  recall", result.recall_by_class),
        ("  average precision", result.ap_by_class),
    ):
        ascending = sorted(by_class.items(), key=lambda item: item[1])
        for label, score in ascending[:_MAX_CLASS_COUNT]:
            yield title, f"{score:6.1%}  {label}"
        if omitted := ascending[_MAX_CLASS_COUNT:]:
            yield title, f"{omitted[0][1]:6.1%}  or more for the other {len(omitted)} classes"


def _format_training(result: schema.TrainResult) -> _Rows:
    yield from _format_scores(result)
    yield "written", result.file
    yield from (("warning", warning) for warning in result.warnings)


def _format_board(board: schema.BoardSummary) -> _Rows:
    if board.cycles:
        time = f", {board.milliseconds:.1f} ms" if board.milliseconds else ""
        yield "cycles on the board", f"{board.cycles:,}{time}; the slowest run took {board.most_cycles:,}"
    else:
        yield "cycles on the board", "not counted: its agent has no cycle counter, or one that is stopped"
    if board.repeated_frames:
        yield "serial line", f"noisy: {board.repeated_frames} frames were corrupt and sent again"


def _format_firmware(result: schema.Report | schema.VerifyResult) -> _Rows:
    basis = "as linked" if result.sizes_measured else "estimated"
    yield "target", result.target
    yield "flash", f"{format_bytes(result.flash_bytes)} {basis}"
    yield "RAM", f"{format_bytes(result.ram_bytes)} {basis}"
    if result.cycles:
        text = f"{format_count(result.cycles)} for {format_count(result.macs)} MACs"
        if result.clock_hz:
            text += f", {result.milliseconds:.1f} ms at {result.clock_hz / 1e6:g} MHz"
        yield "modeled cycles", text + ("" if result.costs_measured else ", by the planner's estimate")
    if isinstance(result, schema.VerifyResult) and result.board:
        yield from _format_board(result.board)
    yield from _format_scores(result)
    if isinstance(result, schema.VerifyResult) and result.agreement:
        for name, error in result.agreement.layer_errors.items():
            yield "  relative error", f"{error:6.2%}  {name}"
    yield from ((check.name, f"{check.status}: {check.detail}") for check in result.checks)
    yield from (("warning", warning) for warning in result.warnings)
