"""Device selection and mixed precision."""

import os
import re

import torch

from simmer.errors import InputError
from simmer.training import distributed


def choose_device(name: str = "auto") -> torch.device:
    """Return the device that `--device` names. Under `torchrun`, each process takes its own GPU."""
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,3})?", name):
        raise InputError(f"unknown device {name!r}; use --device auto, cpu, cuda or cuda:N")
    gpu_count = 0 if name == "cpu" else torch.cuda.device_count()
    if name == "cpu" or (name == "auto" and not gpu_count):
        device = torch.device("cpu")
    else:
        index = int(name.partition(":")[2] or os.environ.get("LOCAL_RANK", "0"))
        if index >= gpu_count:
            raise InputError(
                f"--device {name} needs GPU {index}, which PyTorch cannot find; use --device cpu"
            )
        device = torch.device("cuda", index)
        torch.cuda.set_device(device)
    distributed.init_process_group(device)
    return device


def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has bfloat16 instructions. Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def autocast(device: torch.device, enabled: bool = True) -> torch.autocast:
    """Return a context in which convolutions and matrix products use bfloat16, where that is faster."""
    # A CUDA graph must record the casts of the weights, so they cannot be cached.
    return torch.autocast(device.type, torch.bfloat16, enabled and has_bfloat16(device), cache_enabled=False)
