"""Collective operations between the processes that `torchrun` starts. With one process they do nothing."""

import atexit
from collections.abc import Sequence

import torch
import torch.distributed as dist


def init_process_group(device: torch.device) -> None:
    """Join the process group, if `torchrun` started this process."""
    if dist.is_torchelastic_launched() and not dist.is_initialized():
        # Optimizers import this later, and its default arguments would then hold the group forever. The
        # group's threads would outlive the interpreter, and sometimes abort the process as it exits.
        import torch.distributed.nn  # noqa: F401

        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        atexit.register(dist.destroy_process_group)


def get_world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def get_rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def is_main() -> bool:
    """Return whether this is the process that writes files."""
    return get_rank() == 0


def get_shard_range(count: int) -> range:
    """Return this process's part of `count` rows. The shards follow each other in order of rank."""
    return range(count * get_rank() // get_world_size(), count * (get_rank() + 1) // get_world_size())


def broadcast[T](value: T) -> T:
    """Return the main process's `value`, so that all processes take the same branch."""
    values = [value]
    if get_world_size() > 1:
        dist.broadcast_object_list(values, device=torch.device("cpu"))
    return values[0]


def all_reduce_sum(tensor: torch.Tensor) -> torch.Tensor:
    """Sum a contiguous tensor over the processes, in place."""
    if get_world_size() > 1:
        dist.all_reduce(tensor)
    return tensor


def all_reduce_mean(tensors: Sequence[torch.Tensor]) -> None:
    """Replace each tensor by its mean over the processes, in one exchange."""
    if get_world_size() > 1 and tensors:
        means = all_reduce_sum(torch.cat([tensor.flatten() for tensor in tensors])) / get_world_size()
        for tensor, mean in zip(tensors, means.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(mean.view_as(tensor))


def all_gather(rows: torch.Tensor) -> torch.Tensor:
    """Return every process's `rows`, concatenated in order of rank."""
    if get_world_size() == 1:
        return rows
    shards = [rows] * get_world_size()
    dist.all_gather_object(shards, rows.cpu())
    return torch.cat(shards).to(rows.device)
