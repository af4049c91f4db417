"""Construction of a torch module from `net.py:Class`, `package.module:factory`, `timm:NAME` or a module."""

import copy
import difflib
import hashlib
import importlib
import importlib.machinery
import importlib.util
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial, reduce
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import nn

from simmer.errors import InputError, summarize_error
from simmer.files import require_content
from simmer.importers.weights import infer_class_count, load_weights, read_weights
from simmer.options import Options

_CLASS_ARGUMENTS = ("num_classes", "n_classes", "nb_classes", "num_class", "n_class")
_PLACEHOLDER_CLASS_COUNT = 10
"""The class count for a factory with no default. The weights or the dataset override it."""


def build_module(source: Any, options: Options) -> nn.Module:
    """Return a new module with `options.weights` loaded, in evaluation mode and float32 on the CPU."""
    weights = read_weights(options.weights) if options.weights else None
    name = source if isinstance(source, str) else type(source).__name__
    with torch.random.fork_rng(devices=[]), extend_import_path(source), _report_user_errors(name):
        torch.default_generator.manual_seed(options.seed)
        factory = _find_factory(source, pretrained=weights is None) if isinstance(source, str) else source
        module = _instantiate_module(factory, name)
        class_count = weights and infer_class_count(weights, module)
        if class_count and (argument := _find_class_argument(factory)):
            module = _instantiate_module(partial(factory, **{argument: class_count}), name)
    if weights is not None:
        load_weights(module, weights, f"{options.weights} does not fit {name}")
    return module


@contextmanager
def extend_import_path(source: Any) -> Iterator[None]:
    """Add the directory of `source`, its package's parent and the working directory to `sys.path`."""
    path = list(sys.path)
    sys.path.append(str(Path.cwd()))
    if isinstance(source, str) and (module_name := source.rpartition(":")[0]).endswith(".py"):
        file = Path(module_name).resolve()
        sys.path.insert(0, str(file.parent))
        sys.path.append(str(_find_package_root(file).parent))
    try:
        yield
    finally:
        sys.path[:] = path


def _find_package_root(file: Path) -> Path:
    """Return the top-level directory of the package that contains `file`, or else its parent."""
    directory = file.parent
    while directory != directory.parent and (directory.parent / "__init__.py").is_file():
        directory = directory.parent
    return directory


@contextmanager
def _report_user_errors(name: str) -> Iterator[None]:
    """Convert an exception from the user's code to an InputError, and redirect its stdout to stderr."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except InputError:
        raise
    except SystemExit:
        raise InputError(
            f'{name} exits when imported; put its script part under `if __name__ == "__main__"`'
        ) from None
    except Exception as error:
        raise InputError(f"cannot build the network {name}: {summarize_error(error)}") from None


def _find_factory(source: str, pretrained: bool) -> Any:
    if source.startswith("timm:"):
        return partial(_create_timm_model, source.removeprefix("timm:"), pretrained)
    module_name, _, attribute = source.rpartition(":")
    is_file = module_name.endswith(".py")
    module = _import_file(Path(module_name)) if is_file else importlib.import_module(module_name)
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError:
        defined_names = [
            name
            for name, value in vars(module).items()
            if callable(value)
            and name[0] != "_"
            and getattr(value, "__module__", "").startswith(module.__name__)
        ]
        raise InputError(
            f"{module_name} has no {attribute!r}; it defines {', '.join(defined_names[:20]) or 'no network'}"
        ) from None


def _import_file(path: Path) -> ModuleType:
    """Import `path` as a member of a synthetic package, so that its relative imports work."""
    require_content(path)
    path = path.resolve()
    root = _find_package_root(path)
    package_name = f"simmer_user_{hashlib.sha256(bytes(root)).hexdigest()[:8]}"
    package = importlib.machinery.ModuleSpec(package_name, None)
    package.submodule_search_locations = [str(root)]
    sys.modules[package.name] = importlib.util.module_from_spec(package)
    name = ".".join([package.name, *path.parent.relative_to(root).parts, path.stem.replace(".", "_")])
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _create_timm_model(name: str, pretrained: bool, **arguments: Any) -> nn.Module:
    import timm  # slow to import

    if ":" not in name and not timm.is_model(name):
        similar_names = difflib.get_close_matches(name.partition(".")[0], timm.list_models(), n=5)
        hint = f"try {', '.join(similar_names)}" if similar_names else "see timm.list_models()"
        raise InputError(f"timm has no model {name!r}; {hint}")
    try:
        return timm.create_model(name, pretrained=pretrained, **arguments)
    except Exception as error:
        if not pretrained:
            raise
        raise InputError(
            f"cannot download the weights of timm:{name} ({summarize_error(error)}). Check the name and "
            "the connection to the Hugging Face hub, or pass a downloaded file with --weights"
        ) from None


def _find_class_argument(factory: Any) -> str | None:
    """Return the keyword by which `factory` takes the class count, or None."""
    if isinstance(factory, nn.Module):
        return None
    parameters = inspect.signature(factory).parameters
    has_var_keyword = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    default = "num_classes" if has_var_keyword else None
    return next((name for name in _CLASS_ARGUMENTS if name in parameters), default)


def _call_factory(factory: Any, name: str) -> Any:
    if not callable(factory):
        raise InputError(f"{name} is not callable; pass a torch.nn.Module or a factory")
    required = [
        parameter.name
        for parameter in inspect.signature(factory).parameters.values()
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    if unknown_arguments := [argument for argument in required if argument not in _CLASS_ARGUMENTS]:
        raise InputError(
            f"{name} needs the arguments {', '.join(unknown_arguments)}; write a function that "
            "takes none and returns the network, and pass it: net.py:function"
        )
    return factory(**dict.fromkeys(required, _PLACEHOLDER_CLASS_COUNT))


def _instantiate_module(factory: Any, name: str) -> nn.Module:
    is_instance = isinstance(factory, nn.Module)
    module = copy.deepcopy(_unwrap_module(factory)) if is_instance else _call_factory(factory, name)
    if not isinstance(module, nn.Module):
        raise InputError(f"{name} returned a {type(module).__name__}, not a torch.nn.Module")
    module = _unwrap_module(module).cpu().float()
    module.eval()
    return module


def _unwrap_module(module: nn.Module) -> nn.Module:
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrap_module(module.module)
    return _unwrap_module(module._orig_mod) if hasattr(module, "_orig_mod") else module  # type: ignore[arg-type]
