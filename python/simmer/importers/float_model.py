"""The entry point of the float importers, for `.onnx` files, `.pt2` files and torch modules."""

from pathlib import Path
from typing import Any

from simmer.data.input_normalization import (
    get_default_normalization,
    remove_inactive_input_clamps,
    set_normalization,
)
from simmer.data.normalization import Normalization
from simmer.graph import Graph
from simmer.graph.operators import Pair
from simmer.importers.factories import build_module, extend_import_path
from simmer.importers.input_spec import InputRequest
from simmer.importers.onnx_file import import_onnx
from simmer.importers.pt2 import import_pt2
from simmer.importers.torch_module import import_module
from simmer.log import logger
from simmer.options import Options

_FILE_IMPORTERS = {".onnx": import_onnx, ".pt2": import_pt2}


def import_float_model(
    source: Any, options: Options, data_size: Pair | None, data_channels: int | None
) -> Graph:
    """Import `source` as a float graph that takes raw pixels and normalizes them."""
    request = InputRequest(options.size, data_size, data_channels)
    if isinstance(source, str) and (import_file := _FILE_IMPORTERS.get(Path(source).suffix.lower())):
        graph, declared, assume_imagenet = import_file(Path(source), request)
    else:
        with extend_import_path(source):  # forward() may import too
            graph, declared, assume_imagenet = import_module(build_module(source, options), request)
    normalization = Normalization.from_options(options)
    if normalization is None:
        normalization = get_default_normalization(graph, declared, assume_imagenet)
        if declared is None:
            logger.info(f"Taking the network's normalization to be {normalization}; pass yours if it differs")
    return remove_inactive_input_clamps(set_normalization(graph, normalization))
