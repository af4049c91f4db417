"""`simmer verify`: check an output directory again, without changing it."""

from dataclasses import astuple, replace
from pathlib import Path
from statistics import median_low

from simmer.artifacts.reader import OutputDirectory, load_output_directory
from simmer.budget import Budget
from simmer.commands import inputs
from simmer.data import provenance
from simmer.data.dataset import Dataset
from simmer.data.model_compatibility import adapt_dataset_to_model, assign_labels
from simmer.errors import InputError
from simmer.graph.model import Model
from simmer.options import Options, VerifyOptions
from simmer.report import junit
from simmer.report.schema import BoardSummary, Check, Evaluation, VerifyResult
from simmer.targets.preflight import check_toolchain
from simmer.targets.serial.board import BoardFirmware
from simmer.targets.serial.link import DEFAULT_BAUD_RATE, open_link
from simmer.verification.checks import check_accuracy, require_passed
from simmer.verification.verifier import FirmwareVerifier


def run_verify(directory: Path, command: VerifyOptions) -> VerifyResult:
    output = load_output_directory(directory)
    model, report, options = output.model, output.report, _override_limits(output.options, command)
    if command.junit:
        junit.require_replaceable(command.junit)
    check_toolchain(options.core)
    if command.data is None:
        inputs.log_classes(model.labels)
        data = None
    else:
        model, data = _load_test_data(model, options, command)
    test = data.test if data else None
    verifier = FirmwareVerifier(output.firmware_directory, model, options, test, report.plan.cost)
    with output.explain_build_errors():
        if command.port is None:
            result = verifier.run(command.samples)
        else:
            result = _run_with_board(verifier, output, command.port, command)
    if data:
        if (report.data_fingerprint, report.test_pictures) == (data.fingerprint, len(data.test)):
            result.add_scores(result.metric_name, report.scores.to_dict())
        result.merge(Evaluation.model_validate(provenance.describe_test_split(model, data)))
    # Without --data, the scores that were recorded for this model still apply.
    result.checks += check_accuracy(model, result if data else report)
    if (minimum := command.min_accuracy) is not None:
        score = result.scores.int8 or 0
        detail = f"{score:.2%}; at least {minimum:.2%} is needed"
        result.checks.append(Check.from_result("accuracy", result.metric_name, score >= minimum, detail))
    if command.junit:
        junit.write_checks(command.junit, options.name, result.checks)
    require_passed(result)
    return result


def _run_with_board(
    verifier: FirmwareVerifier, output: OutputDirectory, port: str, command: VerifyOptions
) -> VerifyResult:
    with open_link(port, command.baud or DEFAULT_BAUD_RATE) as link:
        board = BoardFirmware(
            output.firmware_directory, output.options.name, link, output.report.cost, lambda: verifier.host
        )
        result = verifier.run(command.samples, board)
    result.board = BoardSummary(
        port=link.port,
        baud=link.baud,
        repeated_frames=link.retry_count,
        cycles=median_low(board.cycles) or None,
        most_cycles=max(board.cycles) or None,
    )
    if result.board.cycles and result.clock_hz:
        result.board.milliseconds = 1000 * result.board.cycles / result.clock_hz
    return result


def _override_limits(options: Options, command: VerifyOptions) -> Options:
    command = replace(command, clock=command.clock or options.clock)
    limits = (new or old for new, old in zip(astuple(command.budget), astuple(options.budget), strict=True))
    return replace(options, budget=Budget(*limits), clock=command.clock)


def _load_test_data(model: Model, options: Options, command: VerifyOptions) -> tuple[Model, Dataset]:
    """Return `model` with labels, and `command.data` with the images to score as its test split."""
    source = command.data
    task, data = inputs.load_dataset(source, options, model.provenance)
    inputs.require_same_task(model, task, source)
    model = assign_labels(model, data)
    if not model.labels:
        raise InputError(
            f"the network does not output one score for each of the {len(data.classes)} classes in {source}"
        )
    needs_held_out_images = command.min_accuracy is not None or not provenance.can_score(model, data)
    if needs_held_out_images and (risk := provenance.describe_leakage_risk(model, data)):
        raise InputError(f"{source} may contain training images: {risk}; {provenance.TEST_SPLIT_HINT}")
    data = provenance.select_test_images(adapt_dataset_to_model(data, model), model.provenance)
    if not len(data.test):
        raise InputError(f"{source} has no test images")
    return model, data
