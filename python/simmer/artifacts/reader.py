"""Loads an output directory of `simmer reduce` or `simmer compile`."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from simmer.artifacts.workspace import REPORT_FILE_NAME
from simmer.cores import CORES, core_named
from simmer.errors import InputError
from simmer.graph.model import Model
from simmer.graph.storage import load_model
from simmer.options import Options
from simmer.report.schema import Report
from simmer.targets.firmware import list_sources
from simmer.targets.toolchain import require_tools
from simmer.targets.tools import BuildError


@dataclass(frozen=True, eq=False)
class OutputDirectory:
    path: Path
    model: Model
    report: Report
    options: Options
    """The directory was written with `options`."""

    @property
    def firmware_directory(self) -> Path:
        return self.path / "firmware"

    @contextmanager
    def explain_build_errors(self) -> Iterator[None]:
        """Require a host compiler, and add a hint to any `BuildError` of the block."""
        require_tools(CORES["host"])
        try:
            yield
        except BuildError as error:
            hint, sources = get_rebuild_hint(self.path), list_sources(self.firmware_directory)
            if added := [path.name for path in sources if f"firmware/{path.name}" not in self.report.files]:
                hint = f"every .c file in it is built, so move out {', '.join(added)}, or else {hint}"
            raise BuildError(f"{self.firmware_directory} does not build; {hint}. {error}") from None


def get_rebuild_hint(directory: Path) -> str:
    model_path = directory / "model.simmer"
    return f"write the directory again with `simmer compile {model_path}` and its earlier options"


def compute_model_digest(content: bytes) -> str:
    """Return the digest that ties a report, and the firmware beside it, to one model.simmer."""
    return hashlib.sha256(content).hexdigest()


def load_output_directory(directory: Path) -> OutputDirectory:
    report_path, model_path = directory / REPORT_FILE_NAME, directory / "model.simmer"
    hint = get_rebuild_hint(directory)
    if not directory.exists():
        raise InputError(f"the directory {directory} does not exist")
    if not report_path.is_file():
        raise InputError(
            f"{directory} has no {REPORT_FILE_NAME}; pass the --out of `simmer reduce` or `simmer compile`"
        )
    try:
        report = Report.model_validate(json.loads(report_path.read_bytes()), extra="ignore")
        options = _get_options(report)
    except (ValueError, InputError) as error:
        cause = str(error)
        if isinstance(error, ValidationError):
            details = error.errors()[0]
            cause = f"{'.'.join(map(str, details['loc'])) or 'top level'}: {details['msg']}"
        raise InputError(f"{report_path} is corrupt or not Simmer's ({cause}); {hint}") from None
    model = load_model(model_path)
    if compute_model_digest(model_path.read_bytes()) != report.model_sha256:
        raise InputError(f"the firmware beside {model_path} was made from another model; {hint}")
    if not model.int8_graph:
        raise InputError(f"{model_path} has no int8 network; {hint}")
    for name in report.files:
        if name.startswith("firmware/") and name.endswith((".c", ".h")) and not (directory / name).is_file():
            raise InputError(f"{directory / name} is missing; {hint}")
    return OutputDirectory(directory, model, report, options)


def _get_options(report: Report) -> Options:
    return Options(
        name=report.name,
        core=core_named(report.target),
        budget=report.budget.to_budget(),
        clock=report.clock_hz,
        seed=report.seed,
        mean=tuple(report.input.mean or ()) or None,
        std=tuple(report.input.std or ()) or None,
    )
