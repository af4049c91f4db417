"""The steps that `simmer train` and `simmer reduce` share. This module imports torch."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from simmer.artifacts.training_result import TrainingResult
from simmer.artifacts.workspace import Workspace
from simmer.commands import inputs
from simmer.data.dataset import Dataset
from simmer.data.provenance import exclude_seen_images, extend_provenance, load_provenance
from simmer.files import expand_user_path, require_model_file
from simmer.graph.model import Provenance
from simmer.log import logger
from simmer.options import Options
from simmer.training import distributed
from simmer.training.devices import choose_device


@contextmanager
def open_workspace(output_path: Path, options: Options) -> Iterator[Workspace]:
    """Yield the workspace of `output_path`. Under torchrun, only the main process locks it."""
    choose_device(options.device)  # This also initializes the process group.
    if options.weights:
        require_model_file(options.weights)
    workspace = Workspace(output_path)
    with workspace.lock() if distributed.is_main() else nullcontext():
        yield workspace


def run_pipeline(
    pipeline: Callable[..., TrainingResult],
    source: Any,
    data_source: Any,
    options: Options,
    workspace: Workspace,
) -> tuple[TrainingResult, Dataset]:
    """Load the data and run `pipeline` on the MODEL `source`, resuming from any checkpoints."""
    teacher, provenance = source, load_provenance(source)
    task, data = inputs.load_dataset(data_source, options, provenance)
    inputs.require_trainable_data(task, data)
    options = inputs.adopt_normalization(options, data, source)
    if provenance is None:
        teacher, may_know_data = task.import_teacher(source, data, options)
        provenance = Provenance("imported" if may_know_data else None)
    if provenance.split_seed is None:
        provenance = replace(provenance, split_seed=options.seed)
    data = exclude_seen_images(data, provenance)
    logger.info(
        f"Images: {len(data.train)} training, {len(data.validation)} validation, {len(data.test)} test"
    )
    directory = workspace.create_checkpoint_directory(_compute_job_key(source, data, options))
    if any(directory.iterdir()):
        logger.info("Resuming from the checkpoints of an earlier run")
    result = pipeline(task.import_trainer_class(), teacher, data, options, directory)
    return replace(result, model=replace(result.model, provenance=extend_provenance(provenance, data))), data


def _compute_job_key(source: Any, data: Dataset, options: Options) -> str:
    """Return a digest that is equal for two jobs only if one may use the other's checkpoints."""
    relevant_options = replace(options, name="", device="", clock=None, weights=None)
    digest = hashlib.sha256(
        os.fsencode(f"{version('simmer-nn')}{source}{data.fingerprint}{relevant_options}")
    )
    for split in (data.train, data.validation, data.test):
        digest.update(split.signatures.tobytes())
    paths = [options.weights] if options.weights else []
    if isinstance(source, torch.nn.Module):
        for tensor in source.state_dict().values():
            digest.update(tensor.detach().cpu().flatten().view(torch.uint8).numpy().tobytes())
    else:
        paths += [expand_user_path(text) for text in (str(source), str(source).rpartition(":")[0])]
    for path in filter(os.path.isfile, paths):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]
