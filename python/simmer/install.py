"""Distinguishes the full install from the light one, which has no PyTorch and no ONNX."""

from collections.abc import Iterable
from importlib.util import find_spec

from simmer.errors import InputError

FULL_INSTALL_PACKAGES = ("torch", "torchvision", "timm", "onnx", "onnxscript", "onnxruntime")


def has_full_install() -> bool:
    return all(map(find_spec, FULL_INSTALL_PACKAGES))


def require_full_install(action: str, packages: Iterable[str] = FULL_INSTALL_PACKAGES) -> None:
    """Raise InputError if one of `packages`, which `action` imports, is not installed."""
    if missing := [name for name in packages if not find_spec(name)]:
        raise InputError(f"{action} needs the full install of Simmer; run `pip install {' '.join(missing)}`")
