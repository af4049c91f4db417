"""report.html: one file that needs no network and runs no script."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass

import jinja2
import numpy as np
from PIL import Image

from simmer.report.schema import Report
from simmer.report.terminal import METRIC_TITLES, get_stage_scores
from simmer.units import format_bytes, format_count

MAX_MATRIX_CLASS_COUNT = 50
"""With more classes than this, only the most frequent confusions are listed."""


@dataclass(frozen=True)
class ErrorSample:
    """Holds a test image with a large error, at the network's input size."""

    image: np.ndarray
    caption: str


def render_html(report: Report, error_samples: Sequence[ErrorSample] = ()) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("simmer.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"bytes": format_bytes, "count": format_count, "percent": "{:.2%}".format}
    confusions = sorted((row for row in report.confusion if row[0] != row[1]), key=lambda row: -row[2])
    return environment.get_template("report.html.j2").render(
        report=report,
        metric=report.metric_name,
        metric_title=METRIC_TITLES[report.metric_name],
        scores=get_stage_scores(report.scores),
        matrix=_build_dense_matrix(report),
        confusions=confusions[:MAX_MATRIX_CLASS_COUNT],
        error_samples=[(_encode_png_url(sample.image), sample.caption) for sample in error_samples],
        charts={name: _encode_data_url("image/svg+xml", svg) for name, svg in _plot_charts(report).items()},
    )


def _plot_charts(report: Report) -> dict[str, bytes]:
    from simmer.report import charts  # matplotlib is slow to import, and `verify` plots nothing.

    images = {"arena": charts.plot_arena(report.plan)}
    if report.spectrum:
        images["spectrum"] = charts.plot_spectrum(report.spectrum)
    if report.search:
        images["candidates"] = charts.plot_candidates(report.search, report.budget, report.metric_name)
    return images


def _build_dense_matrix(report: Report) -> list[list[int]]:
    class_count = len(report.labels)
    if not report.confusion or class_count > MAX_MATRIX_CLASS_COUNT:
        return []
    matrix = [[0] * class_count for _ in range(class_count)]
    for expected, predicted, count in report.confusion:
        matrix[expected][predicted] = count
    return matrix


def _encode_png_url(image: np.ndarray) -> str:
    content = io.BytesIO()
    Image.fromarray(image[..., 0] if image.shape[2] == 1 else image).save(content, "PNG")
    return _encode_data_url("image/png", content.getvalue())


def _encode_data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
