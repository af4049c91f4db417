"""`simmer reduce`: turn a network into verified firmware within a budget. This module imports torch."""

from simmer.artifacts.writer import write_artifacts
from simmer.commands.training_job import open_workspace, run_pipeline
from simmer.options import Options, ReduceOptions
from simmer.pipeline.stages import reduce_model
from simmer.report.schema import Report
from simmer.targets.preflight import check_toolchain
from simmer.training import distributed


def run_reduce(command: ReduceOptions) -> Report | None:
    """Return the report, or None in a torchrun process other than the main one."""
    options = Options.from_command(command)
    check_toolchain(options.core)
    with open_workspace(command.out, options) as workspace:
        workspace.check_output_directory(options.name)
        workspace.require_outside(command.model)
        result, data = run_pipeline(reduce_model, command.model, command.data, options, workspace)
        return write_artifacts(result, data, options, workspace) if distributed.is_main() else None
