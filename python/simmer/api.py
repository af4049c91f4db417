"""The commands as Python functions, which return plain dicts and lists.

A keyword is the command's option with underscores for dashes, and takes the same text (`flash="128KiB"`) or a
number in the base unit: bytes, cycles, hertz or seconds. `recipe` names a TOML file of options, which the
keywords override. Bad input raises `InputError`, an exceeded budget `BudgetError`, and any other failed check
`ParityError`. Each function imports its command when called, which keeps `import simmer` and `--help` fast.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from inspect import cleandoc, signature
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from simmer.errors import InputError
from simmer.files import expand_user_path
from simmer.install import require_full_install
from simmer.options import list_options, parse_options, require_known_key

if TYPE_CHECKING:
    from torch.nn import Module
    from torch.utils.data import Dataset

type PathLike = str | os.PathLike[str]
type ModelSource = PathLike | Module
type DataSource = PathLike | Dataset[Any] | Mapping[str, Dataset[Any]]
type Quantity = str | float
type Numbers = str | float | Sequence[float]
type Integers = str | int | Sequence[int]


def _command[**Parameters, Result](function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Append each option's help to the docstring of `function`, and reject unknown keywords."""

    @wraps(function)
    def call(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        for key in keywords:
            require_known_key(key, signature(function).parameters, function.__name__)
        return function(*arguments, **keywords)

    lines = [f"    {key}: {option.help}" for key, option in list_options(function.__name__).items()]
    call.__doc__ = "\n".join([cleandoc(function.__doc__ or ""), "", "Args:", *lines])
    return call


@_command
def demo(
    out: PathLike | None = None,
    *,
    data: DataSource | None = None,
    target: str | None = None,
    seed: int | None = None,
    device: str | None = None,
    recipe: PathLike | None = None,
) -> dict[str, Any]:
    """Train a teacher on Fashion-MNIST, reduce it and verify the firmware."""
    options = parse_options("demo", locals())
    require_full_install("simmer demo")
    from simmer.commands.demo import run_demo

    return run_demo(options).to_dict()


@_command
def inspect(
    model: ModelSource | None = None,
    data: DataSource | None = None,
    *,
    weights: PathLike | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    size: Integers | None = None,
    target: str | None = None,
    seed: int | None = None,
    recipe: PathLike | None = None,
) -> dict[str, Any]:
    """List a network's layers and the costs of its legal cuts, a dataset's classes and splits, or both."""
    options = parse_options("inspect", locals())
    from simmer.commands.inspect import run_inspect

    return run_inspect(options).to_dict()


@_command
def train(
    model: ModelSource | None = None,
    data: DataSource | None = None,
    out: PathLike | None = None,
    *,
    weights: PathLike | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    size: Integers | None = None,
    epochs: int | None = None,
    time: Quantity | None = None,
    training_plan: Mapping[str, int | Sequence[int]] | str | None = None,
    flip: Literal["auto", "on", "off"] | None = None,
    seed: int | None = None,
    device: str | None = None,
    recipe: PathLike | None = None,
) -> dict[str, Any]:
    """Train or fine-tune the full network, the teacher, and save it as a .simmer file.

    `model` and `data` are as for `reduce`.
    """
    options = parse_options("train", locals())
    require_full_install("simmer train")
    from simmer.commands.train import run_train

    return result.to_dict() if (result := run_train(options)) else {}


@_command
def reduce(
    model: ModelSource | None = None,
    data: DataSource | None = None,
    out: PathLike | None = None,
    *,
    weights: PathLike | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    size: Integers | None = None,
    target: str | None = None,
    name: str | None = None,
    flash: Quantity | None = None,
    ram: Quantity | None = None,
    cycles: Quantity | None = None,
    clock: Quantity | None = None,
    latency: Quantity | None = None,
    cut: int | None = None,
    rank: Integers | None = None,
    reduction: Literal["pod", "as", "hosvd"] | None = None,
    head: Literal["fnn", "pce"] | None = None,
    head_depth: int | None = None,
    head_width: int | None = None,
    epochs: int | None = None,
    time: Quantity | None = None,
    training_plan: Mapping[str, int | Sequence[int]] | str | None = None,
    flip: Literal["auto", "on", "off"] | None = None,
    seed: int | None = None,
    device: str | None = None,
    recipe: PathLike | None = None,
) -> dict[str, Any]:
    """Reduce, distill, quantize, export and verify a network.

    `model` is a MODEL string or a `torch.nn.Module`, which is left unchanged. `data` is a path, a `Dataset`
    of (image, label) pairs, or a mapping from train, val and test to one each. The result is the content of
    report.json. Under torchrun, it is empty in every process but the first.
    """
    options = parse_options("reduce", locals())
    require_full_install("simmer reduce")
    from simmer.commands.reduce import run_reduce

    return report.to_dict() if (report := run_reduce(options)) else {}


@_command
def compile(
    model: ModelSource | None = None,
    data: DataSource | None = None,
    out: PathLike | None = None,
    *,
    weights: PathLike | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    size: Integers | None = None,
    target: str | None = None,
    name: str | None = None,
    flash: Quantity | None = None,
    ram: Quantity | None = None,
    cycles: Quantity | None = None,
    clock: Quantity | None = None,
    latency: Quantity | None = None,
    seed: int | None = None,
    device: str | None = None,
    recipe: PathLike | None = None,
) -> dict[str, Any]:
    """Export a trained model for a target, without reducing it.

    A float model needs `data` to calibrate on. The result is the content of report.json.
    """
    options = parse_options("compile", locals())
    from simmer.commands.compile import run_compile

    return run_compile(options).to_dict()


@_command
def verify(
    folder: PathLike,
    data: DataSource | None = None,
    *,
    flash: Quantity | None = None,
    ram: Quantity | None = None,
    cycles: Quantity | None = None,
    clock: Quantity | None = None,
    latency: Quantity | None = None,
    samples: int | None = None,
    min_accuracy: Quantity | None = None,
    junit: PathLike | None = None,
    port: str | None = None,
    baud: int | None = None,
    recipe: PathLike | None = None,
) -> dict[str, Any]:
    """Check the parity, accuracy, cycles, flash and RAM of an output directory."""
    options = parse_options("verify", locals() | {"folder": None})
    from simmer.commands.verify import run_verify

    return run_verify(_expand_path(folder), options).to_dict()


@_command
def predict(
    folder: PathLike,
    pictures: PathLike | Iterable[PathLike],
    *,
    split: Literal["onnxruntime", "litert"] | None = None,
    draw: PathLike | None = None,
    min_score: Quantity | None = None,
    recipe: PathLike | None = None,
) -> list[dict[str, Any]]:
    """Compute each image's label or boxes with the generated C."""
    options = parse_options("predict", locals() | {"folder": None, "pictures": None})
    from simmer.commands.predict import run_predict

    paths = pictures if isinstance(pictures, Iterable) and not isinstance(pictures, str) else [pictures]
    predictions = run_predict(_expand_path(folder), [_expand_path(path) for path in paths], options)
    return [prediction.to_dict() for prediction in predictions]


def _expand_path(value: object) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"pass directories and images as paths, not as {type(value).__name__}")
    return expand_user_path(value)
