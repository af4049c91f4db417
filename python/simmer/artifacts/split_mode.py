"""Split mode: the pre-model in ONNX Runtime or LiteRT, then the projection and head in C."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from simmer.artifacts.reader import get_rebuild_hint, load_output_directory
from simmer.errors import InputError
from simmer.files import require_model_file
from simmer.install import require_full_install
from simmer.int8.qparams import quantize_array
from simmer.targets.head import HostHead

type Premodel = Callable[[np.ndarray], np.ndarray]


class SplitModel:
    """Runs an output directory as a board with `runtime` would."""

    def __init__(self, directory: str | Path, runtime: str = "onnxruntime") -> None:
        output = load_output_directory(Path(directory))
        graph = output.model.graph
        if not output.model.cut:
            raise InputError(
                f"{directory} holds an unreduced network; split mode needs one from `simmer reduce`"
            )
        if runtime == "onnxruntime":
            require_full_install("--split onnxruntime", ["onnxruntime"])
        name, load = _RUNTIMES[runtime]
        require_model_file(output.path / name)
        try:
            self._premodel = load(output.path / name)
        except Exception as error:  # The runtimes' errors share no narrower class.
            raise InputError(
                f"{runtime} cannot load {name} ({error}); {get_rebuild_hint(output.path)}"
            ) from None
        self._head = HostHead(
            output.firmware_directory, output.options.name, [graph[out].shape for out in graph.outputs]
        )

    def run(self, batch: np.ndarray) -> list[np.ndarray]:
        """Return each int8 output for `batch`, uint8 images of the input's size in NHWC layout."""
        features = self._premodel(batch)
        return self._head.run(
            features if features.dtype == np.int8 else quantize_array(features, self._head.qparams)
        )


def _load_onnx_premodel(path: Path) -> Premodel:
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda images: session.run(None, {session.get_inputs()[0].name: images.astype(np.float32)})[0]


def _load_litert_premodel(path: Path) -> Premodel:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    (source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()

    def run_image(image: np.ndarray) -> np.ndarray:
        interpreter.set_tensor(source["index"], image[None])
        interpreter.invoke()
        return interpreter.get_tensor(result["index"])

    return lambda images: np.concatenate([run_image(image) for image in images])


_RUNTIMES = {
    "onnxruntime": ("premodel.onnx", _load_onnx_premodel),
    "litert": ("premodel.tflite", _load_litert_premodel),
}
