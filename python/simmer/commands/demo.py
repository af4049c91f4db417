"""`simmer demo`: train, reduce and verify on Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research; MIT).

This module imports torch.
"""

from dataclasses import replace
from pathlib import Path

import torch
from torchvision.datasets import FashionMNIST

from simmer.artifacts.workspace import Workspace
from simmer.artifacts.writer import write_artifacts
from simmer.commands.inputs import log_classes, require_trainable_data
from simmer.data.provenance import exclude_seen_images, extend_provenance
from simmer.errors import InputError
from simmer.graph.model import Provenance
from simmer.graph.storage import save_model
from simmer.log import logger
from simmer.models.fashion import FashionNet
from simmer.options import DemoOptions, Options
from simmer.pipeline.stages import reduce_model, train_model
from simmer.report.schema import Report
from simmer.targets.preflight import check_toolchain
from simmer.tasks.classification.task import ClassificationTask

DEBIAN_DATA_DIRECTORY = Path("/usr/share/datasets/fashion-mnist")


def run_demo(command: DemoOptions) -> Report:
    options, task = Options.from_command(command), ClassificationTask()
    check_toolchain(options.core)
    with Workspace(command.out).lock() as workspace:
        workspace.check_output_directory(options.name)
        data = task.load_dataset(command.data or _find_fashion_mnist(), options)
        require_trainable_data(task, data)
        if (*data.size, data.channels, len(data.classes)) != (28, 28, 1, len(FashionMNIST.classes)):
            raise InputError(
                "the demo's --data is a copy of Fashion-MNIST; use `simmer reduce` on other data"
            )
        data = replace(data, classes=tuple(FashionMNIST.classes))
        log_classes(data.classes)
        provenance, trainer_class = Provenance(None, options.seed), task.import_trainer_class()
        data = exclude_seen_images(data, provenance)
        job_key = f"{data.fingerprint[:16]}-{options.seed}"

        logger.info("Step 1 of 3: train a teacher")
        torch.manual_seed(options.seed)
        directory = workspace.create_checkpoint_directory(f"{job_key}-teacher")
        teacher = train_model(trainer_class, FashionNet(), data, replace(options, epochs=3), directory)
        save_model(teacher.model, teacher_path := directory / "teacher.simmer")

        logger.info("Step 2 of 3: cut it, project by POD, fit a head, distill and quantize")
        directory = workspace.create_checkpoint_directory(f"{job_key}-student")
        student_options = replace(options, cut=3, rank=(24,), reduction="pod", head="fnn", epochs=2)
        result = reduce_model(trainer_class, teacher_path, data, student_options, directory)

        logger.info("Step 3 of 3: write the C and verify it")
        model = replace(result.model, provenance=extend_provenance(provenance, data))
        return write_artifacts(replace(result, model=model), data, options, workspace)


def _find_fashion_mnist() -> Path:
    """Return the directory of the IDX files. Download them if Debian's package is not installed."""
    if DEBIAN_DATA_DIRECTORY.is_dir():
        return DEBIAN_DATA_DIRECTORY
    try:
        return Path(FashionMNIST(Path.home() / ".cache" / "simmer", download=True).raw_folder)
    except RuntimeError:
        raise InputError(
            "cannot download Fashion-MNIST; install dataset-fashion-mnist, or pass its IDX files as --data"
        ) from None
