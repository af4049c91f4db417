"""Every option, declared once as a typed field. The command line, recipes and `api` derive from the fields.

Groups of fields combine into one model for each command, and `parse_options` validates a user's values with
pydantic. None leaves the choice to Simmer.
"""

import difflib
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import MISSING, Field, dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from simmer import option_parsers as parsers
from simmer import units
from simmer.budget import Budget
from simmer.cores import CORES, DEFAULT_CORE, Core, core_named
from simmer.errors import InputError
from simmer.files import require_content
from simmer.option_parsers import make_integer_parser, make_limit_parser, make_quantity_parser


@dataclass(frozen=True)
class Option:
    """Marks a field as an option. `parse` converts a user's value, and pydantic checks the result's type."""

    metavar: str
    help: str
    parse: parsers.Parser = parsers.parse_keyword
    key: str | None = None
    """The option's name, if it differs from the field's."""


_MODEL = Option(
    "MODEL",
    "net.py:Class, package.module:factory, timm:NAME, or a .onnx, .pt2, .simmer or int8 .tflite file",
    lambda value: value,
)
_DATA = Option("PATH", "class directories, .npz, IDX, or VOC, COCO or YOLO boxes", parsers.parse_data_source)
_OUT = Option("PATH", "the output directory, or for train a .simmer file", parsers.parse_path)
_TARGET = Option(
    "CORE", f"{', '.join(CORES)} (default {DEFAULT_CORE})", lambda name: core_named(str(name)), key="target"
)
_BYTES, _POSITIVE = make_limit_parser(units.BYTES), make_integer_parser(1)


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    weights: Annotated[
        Path | None, Option("FILE", "the weights of a MODEL that is Python code", parsers.parse_path)
    ] = None
    mean: Annotated[
        tuple[float, ...] | None,
        Option("R,G,B", "the mean that the network subtracts from pixels scaled to 0..1", parsers.parse_mean),
    ] = None
    std: Annotated[
        tuple[float, ...] | None, Option("R,G,B", "the standard deviation it divides by", parsers.parse_std)
    ] = None
    size: Annotated[
        tuple[int, int] | None,
        Option("HxW", "the input's height and width, or one number for both", parsers.parse_size),
    ] = None


@dataclass(frozen=True, kw_only=True)
class TargetOptions:
    core: Annotated[Core, _TARGET] = CORES[DEFAULT_CORE]


@dataclass(frozen=True, kw_only=True)
class FirmwareOptions(TargetOptions):
    name: Annotated[
        str, Option("NAME", "the prefix of the C symbols (default model)", parsers.parse_symbol_prefix)
    ] = "model"


@dataclass(frozen=True, kw_only=True)
class BudgetOptions:
    flash: Annotated[
        int | None, Option("SIZE", "maximum flash size (code and constants), such as 128KiB", _BYTES)
    ] = None
    ram: Annotated[
        int | None, Option("SIZE", "maximum RAM size (arena, stack and statics), such as 32KiB", _BYTES)
    ] = None
    cycles: Annotated[
        int | None,
        Option("COUNT", "maximum modeled cycles per inference, such as 10M", make_limit_parser(units.COUNT)),
    ] = None
    clock: Annotated[
        float | None,
        Option("RATE", "the core's clock frequency, such as 80MHz", make_quantity_parser(units.HERTZ)),
    ] = None
    latency: Annotated[
        float | None,
        Option("TIME", "maximum latency at --clock, such as 100ms", make_quantity_parser(units.LATENCY)),
    ] = None

    @property
    def budget(self) -> Budget:
        """The limits, where `latency` in seconds and `clock` in hertz become a limit on cycles."""
        if self.latency is None:
            return Budget(self.flash, self.ram, self.cycles)
        if self.clock is None:
            raise InputError("--latency needs --clock, such as 80MHz, to become a number of cycles")
        cycles = max(1, round(self.latency * self.clock))
        return Budget(self.flash, self.ram, min(cycles, self.cycles or cycles))


@dataclass(frozen=True, kw_only=True)
class MethodOptions:
    cut: Annotated[
        int | None,
        Option(
            "INDEX", "the number of convolution and linear layers in the pre-model", parsers.parse_integer
        ),
    ] = None
    rank: Annotated[
        tuple[int, ...] | None,
        Option("R", "the reduced dimension; for HOSVD CHANNELS,HEIGHT,WIDTH", parsers.parse_rank),
    ] = None
    reduction: Annotated[Literal["pod", "as", "hosvd"] | None, Option("KIND", "pod, as or hosvd")] = None
    head: Annotated[Literal["fnn", "pce"] | None, Option("KIND", "fnn or pce")] = None
    head_depth: Annotated[
        int | None, Option("N", "hidden layers in an FNN head (default 1)", make_integer_parser(1, 16))
    ] = None
    head_width: Annotated[
        int | None, Option("N", "units in each hidden layer of an FNN head", make_integer_parser(1, 4096))
    ] = None

    def __post_init__(self) -> None:
        if self.head == "pce" and (self.head_depth or self.head_width):
            raise InputError("--head-depth and --head-width shape an FNN; omit them, or pass --head fnn")


@dataclass(frozen=True, kw_only=True)
class SeedOptions:
    seed: Annotated[
        int, Option("N", "seeds the splits and the training (default 0)", parsers.parse_integer)
    ] = 0


@dataclass(frozen=True, kw_only=True)
class DeviceOptions(SeedOptions):
    device: Annotated[str, Option("DEVICE", "cpu, cuda, cuda:N or auto (the default)")] = "auto"


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(DeviceOptions):
    epochs: Annotated[
        int | None, Option("N", "passes over the training images", make_integer_parser(0, 100_000))
    ] = None
    time: Annotated[
        float | None,
        Option(
            "TIME", "plan for this time on two CPU cores, such as 20min", make_quantity_parser(units.SECONDS)
        ),
    ] = None
    training_plan: Annotated[
        Mapping[str, int | tuple[int, ...]] | None,
        Option("JSON", "repeat a run: the training_plan table of its report", parsers.parse_training_plan),
    ] = None
    flip: Annotated[
        Literal["auto", "on", "off"], Option("MODE", "horizontal flips: on, off or auto (the default)")
    ] = "auto"


@dataclass(frozen=True, kw_only=True)
class Options(TrainingOptions, MethodOptions, FirmwareOptions, ModelOptions):
    """The options that the layers below the commands read, with the limits resolved to a `Budget`."""

    budget: Budget = Budget()  # noqa: RUF009
    clock: float | None = None
    """The core's clock frequency in hertz."""

    @classmethod
    def from_command(cls, source: object) -> Self:
        """Return the values of the command model `source`, with defaults for the options that it lacks."""
        return cls(**{f.name: getattr(source, f.name) for f in fields(cls) if hasattr(source, f.name)})


@dataclass(frozen=True, kw_only=True)
class DemoOptions(DeviceOptions, TargetOptions):
    data: Annotated[Any, _DATA] = None
    out: Annotated[Path, _OUT] = Path("simmer-demo")


@dataclass(frozen=True, kw_only=True)
class InspectOptions(SeedOptions, TargetOptions, ModelOptions):
    model: Annotated[Any, _MODEL] = None
    data: Annotated[Any, _DATA] = None

    def __post_init__(self) -> None:
        if self.model is None and self.data is None:
            raise InputError("inspect needs MODEL, --data or both")


@dataclass(frozen=True, kw_only=True)
class _JobOptions(ModelOptions):
    model: Annotated[Any, _MODEL]
    data: Annotated[Any, _DATA]
    out: Annotated[Path, _OUT]


@dataclass(frozen=True, kw_only=True)
class TrainOptions(TrainingOptions, _JobOptions):
    pass


@dataclass(frozen=True, kw_only=True)
class ReduceOptions(TrainingOptions, MethodOptions, BudgetOptions, FirmwareOptions, _JobOptions):
    pass


@dataclass(frozen=True, kw_only=True)
class CompileOptions(DeviceOptions, BudgetOptions, FirmwareOptions, _JobOptions):
    data: Annotated[Any, _DATA] = None


@dataclass(frozen=True, kw_only=True)
class VerifyOptions(BudgetOptions):
    data: Annotated[Any, _DATA] = None
    samples: Annotated[int | None, Option("N", "the number of inputs in the parity check", _POSITIVE)] = None
    min_accuracy: Annotated[
        float | None,
        Option("FRACTION", "fail below this accuracy or mAP on --data, such as 85%", parsers.parse_fraction),
    ] = None
    junit: Annotated[Path | None, Option("FILE", "write the checks as JUnit XML", parsers.parse_path)] = None
    port: Annotated[str | None, Option("SERIAL", "also check a board whose agent is on this port", str)] = (
        None
    )
    baud: Annotated[int | None, Option("RATE", "the port's baud rate (default 115200)", _POSITIVE)] = None

    def __post_init__(self) -> None:
        if self.min_accuracy is not None and self.data is None:
            raise InputError("--min-accuracy needs --data to score")
        if self.baud and self.port is None:
            raise InputError("--baud needs --port, the board's serial port")


@dataclass(frozen=True, kw_only=True)
class PredictOptions:
    split: Annotated[
        Literal["onnxruntime", "litert"] | None,
        Option("RUNTIME", "run the pre-model in onnxruntime or litert, then the C head"),
    ] = None
    draw: Annotated[
        Path | None, Option("DIR", "save a detector's images there, with the boxes drawn", parsers.parse_path)
    ] = None
    min_score: Annotated[
        float | None, Option("FRACTION", "omit boxes that score less (default 0.3)", parsers.parse_fraction)
    ] = None


COMMAND_OPTIONS: dict[str, type] = {
    "demo": DemoOptions,
    "inspect": InspectOptions,
    "train": TrainOptions,
    "reduce": ReduceOptions,
    "compile": CompileOptions,
    "verify": VerifyOptions,
    "predict": PredictOptions,
}


def list_options(command: str) -> dict[str, Option]:
    """Return the options of `command` by key. A key is a recipe key and a Python keyword."""
    return {key: _get_option(field) for key, field in _list_fields(command).items()}


def format_flag(key: str) -> str:
    return "MODEL" if key == "model" else "--" + key.replace("_", "-")


def parse_options(command: str, user_values: Mapping[str, Any]) -> Any:
    """Return the model of `command` with `user_values`, which override the file at their key `recipe`.

    A value of None counts as absent. A recipe may also hold options of other commands, which are ignored.
    """
    user_values = {key: value for key, value in user_values.items() if value is not None}
    values = _read_recipe(user_values.pop("recipe")) if "recipe" in user_values else {}
    command_fields = _list_fields(command)
    for key, value in user_values.items():
        require_known_key(key, command_fields, command)
        values[key] = _validate_field(command_fields[key], value, format_flag(key))
    for key, field in command_fields.items():
        if field.default is MISSING and key not in values:
            raise InputError(f"{command} needs {format_flag(key)}: {_get_option(field).help}")
    return COMMAND_OPTIONS[command](
        **{f.name: values[key] for key, f in command_fields.items() if key in values}
    )


def require_known_key(key: str, known_keys: Collection[str], origin: str) -> None:
    if key not in known_keys:
        matches = difflib.get_close_matches(key, known_keys, n=1)
        hint = f"did you mean {matches[0]}?" if matches else f"it takes {', '.join(known_keys)}"
        raise InputError(f"{origin} has no option {key!r}; {hint}")


def _get_option(field: Field[Any]) -> Option:
    return field.type.__metadata__[0]  # type: ignore[union-attr]


def _list_fields(command: str) -> dict[str, Field[Any]]:
    return {_get_option(field).key or field.name: field for field in fields(COMMAND_OPTIONS[command])}


def _validate_field(field: Field[Any], value: Any, origin: str) -> Any:
    return _validate(field.type, _get_option(field).parse, value, origin)


def _validate(annotation: Any, parse: parsers.Parser, value: Any, origin: str) -> Any:
    from pydantic import BeforeValidator, TypeAdapter, ValidationError  # `simmer --help` does not need it.

    try:
        return TypeAdapter(Annotated[annotation, BeforeValidator(parse)]).validate_python(value)
    except ValidationError as error:
        details = error.errors()[0]
        cause = details.get("ctx", {}).get("error") or details["msg"].lower()
        raise InputError(f"{origin} cannot be {value!r}: {cause}") from None


def _read_recipe(source: Any) -> dict[str, Any]:
    require_content(path := _validate(Path, parsers.parse_path, source, "--recipe"))
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"the recipe {path} is not TOML in UTF-8: {error}") from None
    all_fields = {key: field for command in COMMAND_OPTIONS for key, field in _list_fields(command).items()}
    values = {}
    for recipe_key, value in table.items():
        key = recipe_key.lower().lstrip("-").replace("-", "_")
        require_known_key(key, all_fields, f"the recipe {path}")
        if key in values:
            raise InputError(f"the recipe {path} sets {key} twice")
        values[key] = _validate_field(all_fields[key], value, f"{key} in {path}")
    return values
