"""`simmer predict`: compute labels or boxes for images with the generated C."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

from simmer.artifacts.reader import load_output_directory
from simmer.artifacts.split_mode import SplitModel
from simmer.commands.inputs import log_classes
from simmer.data.image_store import ImageFiles
from simmer.data.input_encoder import create_input_encoder
from simmer.data.pictures import list_image_files
from simmer.errors import InputError
from simmer.options import PredictOptions
from simmer.report.schema import Prediction
from simmer.targets.firmware import Firmware
from simmer.targets.host import HostFirmware
from simmer.tasks.registry import get_model_task


def run_predict(directory: Path, sources: Sequence[Path], command: PredictOptions) -> list[Prediction]:
    """Predict each image file in `sources`, and each image under the directories among them."""
    output = load_output_directory(directory)
    paths = [
        path for source in sources for path in (list_image_files(source) if source.is_dir() else [source])
    ]
    if not paths:
        raise InputError(f"{sources[0]} has no images" if sources else "predict needs an image")
    model, task = output.model, get_model_task(output.model)
    task.check_predict_options(command)
    log_classes(model.labels)
    ImageFiles(paths).probe_shapes()
    with output.explain_build_errors():
        if command.split:  # A task that accepts --split calls only `run`.
            firmware = cast(Firmware, SplitModel(directory, command.split))
        else:
            firmware = HostFirmware(output.firmware_directory, output.options.name)
        return list(
            task.predict(model, firmware, create_input_encoder(model, output.options), paths, command)
        )
