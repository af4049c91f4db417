"""Writes a quantized model as a verified output directory."""

import json
from dataclasses import asdict, astuple, replace
from importlib.metadata import version

from simmer.artifacts.reader import compute_model_digest
from simmer.artifacts.training_result import TrainingResult
from simmer.artifacts.workspace import REPORT_FILE_NAME, Workspace
from simmer.budget import Budget, Cost
from simmer.codegen import planner
from simmer.codegen.pipeline import generate_firmware, plan_model
from simmer.codegen.planning.execution_plan import ExecutionPlan
from simmer.data.dataset import Dataset, Split
from simmer.data.input_encoder import create_input_encoder
from simmer.data.model_compatibility import adapt_dataset_to_model
from simmer.data.provenance import can_score, describe_test_split
from simmer.errors import BudgetError
from simmer.graph import Graph, storage
from simmer.graph.model import Model
from simmer.install import has_full_install
from simmer.log import logger
from simmer.options import Options
from simmer.report.html import render_html
from simmer.report.schema import Evaluation, InputSummary, PlanSummary, Report, TrainingSummary, TrainResult
from simmer.tasks.registry import get_model_task
from simmer.tflite.writer import can_export, export_tflite
from simmer.verification.checks import check_accuracy, check_budget, require_passed
from simmer.verification.verifier import FirmwareVerifier

_MAX_PLAN_ATTEMPT_COUNT = 4


def write_artifacts(
    result: TrainingResult, data: Dataset | None, options: Options, workspace: Workspace
) -> Report:
    """Write the output directory, then raise any failed check. An exceeded budget writes nothing."""
    options = replace(options, budget=result.budget or options.budget)
    encoder = create_input_encoder(result.model, options)
    model = replace(result.model, input_mean=encoder.mean, input_std=encoder.std)
    test = adapt_dataset_to_model(data, model).test if data and can_score(model, data) else None
    plan, verifier = _stage_firmware(model, test, options, workspace)
    verification = verifier.run()
    logger.info(f"Writing {workspace.output_path}")
    workspace.stage(files := _export_model(model))
    input_fields = {"shape": model.graph.input.shape, **asdict(model.graph.input.qparams)}
    if not model.float_graph:
        input_fields |= {"mean": model.input_mean, "std": model.input_std}
    report = Report(
        **verification.to_dict(),
        simmer=version("simmer-nn"),
        files=[*workspace.list_staged_files(), "report.html", REPORT_FILE_NAME],
        warnings=[],
        labels=list(model.labels),
        input=InputSummary.model_validate(input_fields),
        seed=options.seed,
        plan=PlanSummary.model_validate(plan.describe()),
        alternatives=planner.list_alternatives(plan),  # type: ignore[arg-type]
        model_sha256=compute_model_digest(files["model.simmer"]),
    )
    if data:
        report.data_fingerprint = data.fingerprint
        add_training_result(report, result, data)
    report.checks += check_accuracy(model, report)
    text, page = json.dumps(report.to_dict(), indent=1), render_html(report, verifier.error_samples)
    workspace.stage({REPORT_FILE_NAME: text.encode(), "report.html": page.encode()})
    workspace.commit()
    require_passed(report)
    return report


def add_training_result(report: Report | TrainResult, result: TrainingResult, data: Dataset) -> None:
    """Validate the scores and report fields of `result`, which was scored on `data`, into `report`."""
    report.merge(TrainingSummary.model_validate(result.report_fields))
    if can_score(result.model, data):
        report.add_scores(get_model_task(result.model).metric_name, result.scores)
    if result.model.labels:
        report.merge(Evaluation.model_validate(describe_test_split(result.model, data)))
    count = report.training_plan.get("test_image_count")
    if isinstance(count, int) and 0 < count < len(data.test):
        report.warnings += [
            f"teacher and epoch0 were scored on {count} test images; raise --time to score all"
        ]
    if report.stopped_at_deadline:
        report.warnings += [
            "training stopped at its deadline, before the planned steps, so this result is not repeatable; "
            "run it on an idle machine, or pass the report's training_plan with no --time"
        ]


def _stage_firmware(
    model: Model, test: Split | None, options: Options, workspace: Workspace
) -> tuple[ExecutionPlan, FirmwareVerifier]:
    """Stage firmware whose linked costs fit the budget. Plan again if the planner underestimated them."""
    plan, encoder = plan_model(model, options.core, options.budget), create_input_encoder(model, options)
    for _ in range(_MAX_PLAN_ATTEMPT_COUNT):
        workspace.discard_staged_files()
        encode = encoder.encode if encoder.mean or encoder.std else None
        sources = generate_firmware(model, plan, options.name, encode)
        directory = workspace.stage({f"firmware/{name}": text.encode() for name, text in sources.items()})
        verifier = FirmwareVerifier(directory / "firmware", model, options, test, plan.cost)
        if options.budget.allows(verifier.cost):
            return plan, verifier
        try:
            plan = plan_model(model, options.core, _tighten_budget(options.budget, plan.cost, verifier.cost))
        except BudgetError:
            break
    checks = check_budget(options.budget, verifier.cost)
    failures = "; ".join(f"{check.name} {check.detail}" for check in checks if check.status == "failed")
    raise BudgetError(f"the linked firmware does not fit ({failures}); raise the budget")


def _tighten_budget(budget: Budget, planned: Cost, linked: Cost) -> Budget:
    rows = zip(astuple(budget), astuple(planned), astuple(linked), strict=True)
    return Budget(*(limit and max(1, limit - max(0, actual - expected)) for limit, expected, actual in rows))


def _export_model(model: Model) -> dict[str, bytes]:
    """Return the content of each model file by name."""
    files = {"model.simmer": storage.serialize_model(model)}
    parts = {"model": model.graph.outputs} | ({"premodel": (model.cut,)} if model.cut else {})
    for stem, outputs in parts.items():
        if can_export(graph := model.graph.extract_prefix(*outputs)):
            files[f"{stem}.tflite"] = export_tflite(graph)
    return files | (_export_onnx_files(model.float_graph, parts) if model.float_graph else {})


def _export_onnx_files(graph: Graph, parts: dict[str, tuple[str, ...]]) -> dict[str, bytes]:
    """Export `graph` up to the outputs of each of `parts`. This imports onnx in the full install."""
    if not has_full_install():
        logger.info("ONNX export needs the full install, so no .onnx file is written")
        return {}
    from simmer.export.onnx import export_onnx

    return {f"{stem}.onnx": export_onnx(graph.extract_prefix(*outputs)) for stem, outputs in parts.items()}
